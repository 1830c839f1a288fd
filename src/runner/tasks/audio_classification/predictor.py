"""Gives a clip its class."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.checkpoints.pretrained import load_config, load_preprocessor
from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.media import Item
from runner.data.requests import Requests, file_requests
from runner.plugins import Checkpoint, Example, Inputs
from runner.runtime.predictor import PredictorOptions, Serving
from runner.runtime.rows import file_of
from runner.tasks.audio_classification.file_extractor import FileExtractor
from runner.tasks.audio_classification.reader import CLIPS, count_samples, decode_clip
from runner.tasks.supervised.predictor import SERVED_CLASS, SERVED_NAMES, ClassPredictor

FEWEST_FRAMES = 2  # normalising over time needs more than one


class AudioClassifier(ClassPredictor):
    export_task = "audio-classification"
    probe_lengths = (4000, 12345, 16000)
    length_unit = "samples"
    throughput_batch_size = 8
    serving = Serving("binary", SERVED_CLASS, ("soundfile",), SERVED_NAMES, "classifier")

    def __init__(self, checkpoint: Checkpoint, options: PredictorOptions) -> None:
        super().__init__(checkpoint, options)
        if self.origin and FileExtractor.can_read(checkpoint.folder):
            self.preprocessor: Any = FileExtractor(checkpoint.folder)
            config = checkpoint.config
        else:
            self.preprocessor = load_preprocessor(checkpoint, "AutoFeatureExtractor")
            config = load_config(checkpoint).to_dict()
        self._rate = int(self.preprocessor.sampling_rate)
        self._convolutions = list(zip(config["conv_kernel"], config["conv_stride"], strict=True))
        self._shortest = FEWEST_FRAMES
        for kernel, stride in reversed(self._convolutions):
            self._shortest = (self._shortest - 1) * stride + kernel
        for key, length in options.lengths.items():
            if length < self._shortest:
                raise UserError(
                    f"{key} is {length}, but for audio it counts samples, and the model needs "
                    f"at least {self._shortest}. One second is {self._rate}."
                )
        stored = self.origin.settings.get("data.max_length") if self.origin else None
        self.max_length: int | None = options.lengths.get("data.max_length", stored)

    def read_row(self, row: Any) -> Item:
        return file_of(row)

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        return file_requests(path, data, CLIPS)

    def encode(self, rows: Sequence[Item]) -> list[Example]:
        examples = []
        for item in rows:
            whole = count_samples(item, self._rate)
            length = max(min(whole, self.max_length or whole), self._shortest)
            self.truncated_rows += length < whole
            examples.append(Example(None, length, source=item))
        return examples

    def collate(self, examples: Sequence[Example]) -> Inputs:
        clips = []
        for example in examples:
            clips.append(_to_length(decode_clip(example.source, self._rate), example.length))
        return self._inputs(clips)

    def hidden_lengths(self, examples: Sequence[Example]) -> list[int]:
        frames = np.array([example.length for example in examples])
        for kernel, stride in self._convolutions:
            frames = (frames - kernel) // stride + 1
        return [int(count) for count in frames]

    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        # Never padded: the IR takes no mask. Each clip is a wavering tone with a little noise.
        generator = np.random.default_rng([batch_size, length])
        time = np.arange(max(length, self._shortest)) / self._rate
        pitches = generator.uniform(100, 1500, (batch_size, 1))
        tones = np.sin(2 * np.pi * pitches * time + 20 * np.sin(30 * time)) * np.hanning(len(time))
        return self._inputs(list((tones + generator.normal(0, 0.02, tones.shape)).astype("f4")))

    def _inputs(self, clips: Sequence[np.ndarray]) -> Inputs:
        lengths = np.array(list(map(len, clips)))
        rows = []
        for clip in clips:  # one at a time, so that padding does not count in its mean and variance
            values = self.preprocessor(clip, sampling_rate=self._rate)["input_values"][0]
            rows.append(_to_length(values, lengths.max()))
        inputs = {"input_values": np.stack(rows)}
        if self.preprocessor.return_attention_mask:
            inputs["attention_mask"] = (np.arange(lengths.max()) < lengths[:, None]).astype("i8")
        return inputs

    def save(self, folder: Path) -> None:
        self.preprocessor.save_pretrained(folder)


def _to_length(clip: np.ndarray, length: int) -> np.ndarray:
    return np.pad(clip[:length], (0, max(length - len(clip), 0)))
