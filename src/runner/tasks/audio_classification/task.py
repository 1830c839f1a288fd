"""Classifies clips from class folders or a hub set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.core.errors import UnsupportedError
from runner.data.media import Item
from runner.plugins import Checkpoint, Example, Scoring
from runner.tasks.audio_classification.predictor import AudioClassifier
from runner.tasks.audio_classification.reader import CLIPS
from runner.tasks.supervised.media import MediaModel, MediaTask
from runner.tasks.supervised.wording import ClassifierWording


class AudioModel(MediaModel):
    predictor: AudioClassifier

    def config_changes(self) -> dict[str, Any]:
        # A skipped layer would hand its quantizers to the next one. SpecAugment's masks are
        # longer than a short clip, and they would hide from the student what its teacher saw.
        off = dict.fromkeys(["layerdrop", "mask_time_prob", "mask_feature_prob"], 0.0)
        return super().config_changes() | off

    def _examples(self, items: Sequence[Item], use: str) -> list[Example]:
        before = self.predictor.truncated_rows
        examples = super()._examples(items, use)
        if cut := self.predictor.truncated_rows - before:
            self.task.reporter.note(
                f"{cut} {use} clips are cut to {self.predictor.max_length} samples."
            )
        return examples


class AudioClassification(MediaTask):
    predictor_class = AudioClassifier
    model_class = AudioModel
    auto_class = "AutoModelForAudioClassification"
    kind = CLIPS
    decoding_libraries = ("soundfile",)
    scoring = Scoring(tuning_rows=500)
    wording = ClassifierWording(Path(__file__).with_name("snippet.py.jinja"))

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        return checkpoint.takes_waveforms

    def _find_head(self, checkpoint: Checkpoint) -> list[str] | None:
        if not checkpoint.takes_waveforms:
            raise UnsupportedError(
                f"{checkpoint.name} does not take waveforms. Audio classification needs a model "
                "that does, such as Wav2Vec2."
            )
        return super()._find_head(checkpoint)
