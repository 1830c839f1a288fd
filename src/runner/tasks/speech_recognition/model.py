"""A Whisper checkpoint with a job's clips."""

import io
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import soundfile

from runner.checkpoints.pretrained import load_config
from runner.data.media import Item
from runner.plugins import Checkpoint, Example, TaskModel
from runner.runtime.predictor import PredictorOptions
from runner.tasks.speech_recognition.predictor import RATE, Clip, Transcriber

if TYPE_CHECKING:
    from runner.tasks.speech_recognition.task import SpeechRecognition

SILENCES = ((2, 0), (3, 1e-3), (8, 3e-4))  # the seconds and the noise of each silent clip


class SpeechModel(TaskModel):
    task: "SpeechRecognition"
    predictor: Transcriber

    def __init__(self, task: "SpeechRecognition", checkpoint: Checkpoint) -> None:
        super().__init__(
            task, checkpoint, Transcriber(checkpoint, PredictorOptions.of(task.config))
        )
        self._scored = self._examples(task.eval_rows)

    @cached_property
    def train_examples(self) -> Sequence[Example]:
        return self._examples(self.task.train_rows)

    @cached_property
    def eval_examples(self) -> Sequence[Example]:
        silent = [Item("of silence", None, partial(_silence, *one)) for one in SILENCES]
        return [*self._scored, *self._examples(silent)]

    def timed_examples(self) -> Sequence[Example]:
        return self._scored

    def _examples(self, files: Sequence[Item]) -> list[Example]:
        return self.predictor.encode(list(map(Clip, files)))

    def load_network(self) -> Any:
        from runner.checkpoints.weights import load_weights

        checkpoint = self.checkpoint
        return load_weights(checkpoint, "AutoModelForSpeechSeq2Seq", load_config(checkpoint))


def _silence(seconds: int, noise: float) -> bytes:
    samples = np.random.default_rng(0).normal(0, noise, seconds * RATE)
    soundfile.write(file := io.BytesIO(), samples, RATE, format="WAV")
    return file.getvalue()
