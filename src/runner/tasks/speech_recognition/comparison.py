"""Compares two models' transcripts, and looks for the two ways in which Whisper breaks down."""

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.plugins import Comparison, Predictions
from runner.records.result import Metrics
from runner.tasks.speech_recognition.metrics import WER_TO_BASELINE, WORD, loops, normaliser
from runner.tasks.speech_recognition.predictor import SPELLINGS_FILE

if TYPE_CHECKING:
    from runner.tasks.speech_recognition.task import SpeechRecognition

ONE_LANGUAGE_SHARE = 0.9  # of the clips. The others' language is then taken to be misheard
# Whisper itself writes "you" or "Thank you" on silence, by chance.
STRAY_WORDS = 3
MILDER = "Choose a milder recipe, such as algorithm=merge_float or algorithm=int8_weights."


class SpeechComparison(Comparison):
    """The evaluation clips' rows are followed by those of a few silent clips."""

    task: "SpeechRecognition"

    @cached_property
    def _languages(self) -> list[str]:
        """Both models and the reference are normalised for the language that the baseline heard."""
        heard: list[str] = self.baseline_logits[:, 1].tolist()
        clips = len(self.task.eval_rows)
        ((usual, count),) = Counter(heard[:clips]).most_common(1)
        if self.task.translates:
            return ["en"] * len(heard)
        return [usual] * len(heard) if count >= ONE_LANGUAGE_SHARE * clips else heard

    def _normalised(self, texts: list[str]) -> np.ndarray:
        normalise = normaliser(self.baseline.checkpoint.folder / SPELLINGS_FILE)
        return np.array(list(map(normalise, texts, self._languages)))

    @cached_property
    def _texts(self) -> tuple[np.ndarray, np.ndarray]:
        model, baseline = (one[:, 0].tolist() for one in (self.logits, self.baseline_logits))
        return self._normalised(model), self._normalised(baseline)

    def predictions(self, *, by_labels: bool) -> Predictions:
        clips = self.task.eval_rows
        model, baseline = (texts[: len(clips)] for texts in self._texts)
        if not by_labels:
            return Predictions(model, baseline)
        known = [row for row, clip in enumerate(clips) if clip.label is not None]
        references = self._normalised([clip.label or "" for clip in clips])
        return Predictions(model[known], baseline[known], references[known])

    def further_metrics(self) -> Metrics:
        found = self.predictions(by_labels=False)
        looping, was_looping = (sum(map(loops, texts)) for texts in (found.model, found.baseline))
        if looping > was_looping:
            self.task.reporter.warn(
                f"The model repeats itself in a loop on {looping} clip(s), and the baseline on "
                f"{was_looping}. {MILDER}",
                "transcripts_loop",
            )
        if count := self._silent_clips_with_text():
            self.task.reporter.warn(
                f"The model writes text on {count} silent clip(s), where the baseline writes "
                f"little or none. {MILDER}",
                "text_on_silence",
            )
        return {
            "wer_to_baseline": WER_TO_BASELINE(found.model, found.baseline),
            "looping_clips": looping,
            "baseline_looping_clips": was_looping,
        }

    def _silent_clips_with_text(self) -> int:
        """An evaluation clip counts as silent if neither the baseline nor a label has a word."""
        words, before = (np.array([len(WORD.findall(one)) for one in own]) for own in self._texts)
        is_silent = np.ones(len(words), bool)
        for row, clip in enumerate(self.task.eval_rows):
            is_silent[row] = not (before[row] or clip.label)
        return int((is_silent & (words > before + STRAY_WORDS)).sum())

    def changed_rows(self) -> list[dict[str, Any]]:
        found, clips = self.predictions(by_labels=False), self.task.eval_rows
        return [
            {
                "row": clips[row].place,
                "label": clips[row].label or "",
                "baseline_prediction": str(self.baseline_logits[row, 0]),
                "prediction": str(self.logits[row, 0]),
            }
            for row in np.flatnonzero(found.model != found.baseline).tolist()
        ]
