"""One class for a clip, by a model that takes the waveform."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from runner.core import digests
from runner.core.errors import UnsupportedError, UserError
from runner.data.media import Item, MediaData, read_media, select_evaluation, select_training
from runner.models.checkpoint import Checkpoint
from runner.plugins import Example, Inputs
from runner.tasks.classification import Classification


class AudioClassification(Classification):
    export_task = "audio-classification"
    auto_class = "AutoModelForAudioClassification"
    probe_lengths = (4000, 12345, 16000)
    length_unit = "samples"

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        return checkpoint.takes_waveforms

    def _open(self, checkpoint: Checkpoint) -> list[str] | None:
        if not checkpoint.takes_waveforms:
            raise UnsupportedError(
                f"{checkpoint.name} does not take waveforms. Audio classification needs a model "
                "that does, such as Wav2Vec2."
            )
        return super()._open(checkpoint)

    def _read(self) -> MediaData:
        from runner.data.audio import CLIPS

        config = self._config
        media = read_media(CLIPS, config.data, config.seed, self._reporter)
        self._evaluation = select_evaluation(media, config.data, config.seed, self._reporter)
        self._training = select_training(
            media, self._evaluation, config.data.max_train, config.seed, self._reporter
        )
        self._items = {item.digest: item for item in self._training + self._evaluation}
        return media

    def _prepare(self) -> None:
        from runner.models.pretrained import load_preprocessor

        self._extractor = load_preprocessor(self._checkpoint, "AutoFeatureExtractor")
        model = self._model_config
        self._convolutions = list(zip(model.conv_kernel, model.conv_stride, strict=True))
        # Two frames: normalising over time needs more than one.
        self._shortest = 2
        for kernel, stride in reversed(self._convolutions):
            self._shortest = (self._shortest - 1) * stride + kernel
        for key, length in self._config.lengths.items():
            if length < self._shortest:
                raise UserError(
                    f"{key} is {length}, but for audio it counts samples, and the model needs "
                    f"at least {self._shortest}. One second is {self._extractor.sampling_rate}."
                )
        self.train_examples = self._examples(self._training, "training")
        self.eval_examples = self._examples(self._evaluation, "evaluation")

    def _config_changes(self) -> dict[str, Any]:
        # A skipped layer would hand its quantizers to the next one. SpecAugment's masks are
        # longer than a short clip, and they would hide from the student what its teacher saw.
        return {"layerdrop": 0.0, "mask_time_prob": 0.0, "mask_feature_prob": 0.0}

    def save_preprocessor(self, folder: Path) -> None:
        self._extractor.save_pretrained(folder)

    def collate(self, examples: Sequence[Example]) -> Inputs:
        from runner.data.audio import decode_clip

        clips = []
        for example in examples:
            clip = decode_clip(self._items[example.features[0]], self._extractor.sampling_rate)
            clips.append(_to_length(clip, example.length))
        return self._inputs(clips)

    def hidden_lengths(self, examples: Sequence[Example]) -> list[int]:
        frames = np.array([example.length for example in examples])
        for kernel, stride in self._convolutions:
            frames = (frames - kernel) // stride + 1
        return [int(count) for count in frames]

    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        # Never padded: the IR takes no mask. Each clip is a wavering tone with a little noise.
        generator = np.random.default_rng([batch_size, length])
        time = np.arange(max(length, self._shortest)) / self._extractor.sampling_rate
        pitches = generator.uniform(100, 1500, (batch_size, 1))
        tones = np.sin(2 * np.pi * pitches * time + 20 * np.sin(30 * time)) * np.hanning(len(time))
        return self._inputs(list((tones + generator.normal(0, 0.02, tones.shape)).astype("f4")))

    def _examples(self, items: Sequence[Item], use: str) -> list[Example]:
        from runner.data.audio import count_samples

        recipe = digests.of_values(
            self._extractor.to_json_string(),
            digests.of_code(self),
            [version(name) for name in ("soundfile", "scipy")],
        )
        limit, examples, cut = self._config.data.max_length, [], 0
        for item in items:
            whole = count_samples(item, self._extractor.sampling_rate)
            length = max(min(whole, limit or whole), self._shortest)
            cut += length < whole
            examples.append(Example([item.digest, recipe, length], length, self._class_of(item)))
        if cut:
            self._reporter.note(f"{cut} {use} clips are cut to {limit} samples.")
        return examples

    def _inputs(self, clips: Sequence[np.ndarray]) -> Inputs:
        # One at a time, so that padding does not count in a clip's mean and variance.
        rate, lengths = self._extractor.sampling_rate, np.array(list(map(len, clips)))
        values = [self._extractor(clip, sampling_rate=rate)["input_values"][0] for clip in clips]
        inputs = {"input_values": np.stack([_to_length(row, lengths.max()) for row in values])}
        if self._extractor.return_attention_mask:
            inputs["attention_mask"] = (np.arange(lengths.max()) < lengths[:, None]).astype("i8")
        return inputs


def _to_length(clip: np.ndarray, length: int) -> np.ndarray:
    return np.pad(clip[:length], (0, max(length - len(clip), 0)))
