"""One class for a clip, by a model that takes the waveform."""

import threading
from collections.abc import Mapping, Sequence, Set
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np

from runner.checkpoints.saved import Origin
from runner.config import DataConfig
from runner.core import digests
from runner.core.errors import UnsupportedError, UserError
from runner.data.media import (
    Item,
    MediaData,
    read_media,
    request_item,
    select_evaluation,
    select_training,
)
from runner.data.requests import Requests, file_requests
from runner.plugins import Checkpoint, Example, Inputs, Serving
from runner.tasks.audio_classification.reader import CLIPS, count_samples, decode_clip
from runner.tasks.supervised.classification import ANSWER, Classification


class AudioClassification(Classification):
    export_task = "audio-classification"
    auto_class = "AutoModelForAudioClassification"
    probe_lengths = (4000, 12345, 16000)
    length_unit = "samples"
    throughput_batch_size = 8
    serving = Serving("binary", ANSWER, ("soundfile",))
    _longest: int | None = None  # samples of a request's clip
    _counting = threading.Lock()

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        return checkpoint.takes_waveforms

    def _find_head(self) -> list[str] | None:
        if not (checkpoint := self._checkpoint).takes_waveforms:
            raise UnsupportedError(
                f"{checkpoint.name} does not take waveforms. Audio classification needs a model "
                "that does, such as Wav2Vec2."
            )
        return super()._find_head()

    def _read(self) -> MediaData:

        config = self._config
        media = read_media(CLIPS, config.data, config.seed, self._reporter)
        self._evaluation = select_evaluation(media, config.data, config.seed, self._reporter)
        self._training = select_training(
            media, self._evaluation, config.data.max_train, config.seed, self._reporter
        )
        self._items = {item.digest: item for item in self._training + self._evaluation}
        return media

    def _load_preprocessor(self, lengths: Mapping[str, int]) -> None:
        from runner.checkpoints.pretrained import load_config, load_preprocessor

        self._extractor = load_preprocessor(self._checkpoint, "AutoFeatureExtractor")
        model = load_config(self._checkpoint)
        self._convolutions = list(zip(model.conv_kernel, model.conv_stride, strict=True))
        # Two frames: normalising over time needs more than one.
        self._shortest = 2
        for kernel, stride in reversed(self._convolutions):
            self._shortest = (self._shortest - 1) * stride + kernel
        for key, length in lengths.items():
            if length < self._shortest:
                raise UserError(
                    f"{key} is {length}, but for audio it counts samples, and the model needs "
                    f"at least {self._shortest}. One second is {self._extractor.sampling_rate}."
                )

    def _make_examples(self) -> None:
        self.train_examples = self._examples(self._training, "training")
        self.eval_examples = self._examples(self._evaluation, "evaluation")

    def _config_changes(self) -> dict[str, Any]:
        # A skipped layer would hand its quantizers to the next one. SpecAugment's masks are
        # longer than a short clip, and they would hide from the student what its teacher saw.
        off = dict.fromkeys(["layerdrop", "mask_time_prob", "mask_feature_prob"], 0.0)
        return super()._config_changes() | off

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        return file_requests(path, data, CLIPS)

    def _describe_row(self, number: int) -> dict[str, Any]:
        return {"row": self._evaluation[number].place}

    def _request_inputs(self, row: Sequence[Any]) -> Inputs:
        clip = decode_clip(request_item(row), self._extractor.sampling_rate)
        if self._longest and len(clip) > self._longest:
            with self._counting:  # clips are decoded on several threads
                self.truncated_rows += 1
        length = min(len(clip), self._longest or len(clip))
        return self._inputs([_to_length(clip, max(length, self._shortest))])

    @classmethod
    def for_serving(cls, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Self:
        task, origin = super().for_serving(checkpoint, settings), Origin.find(checkpoint.folder)
        task._longest = origin.settings.get("data.max_length") if origin else None
        return task

    def training_keys(self) -> set[int]:
        return {item.key for item in self._training}

    def leave_out(self, keys: Set[int]) -> bool:
        if items := [item for item in self._evaluation if item.key not in keys]:
            self._evaluation, self.eval_examples = items, self._examples(items, "evaluation")
        return bool(items)

    def save_preprocessor(self, folder: Path) -> None:
        self._extractor.save_pretrained(folder)

    def collate(self, examples: Sequence[Example]) -> Inputs:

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
            examples.append(Example([item.digest, recipe, length], length, self._label_of(item)))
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
