"""Compares two models row by row, and class by class."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.measure.damage import has_label
from runner.measure.quality import Paired
from runner.plugins import ClassCounts, Comparison, Metric, Scores
from runner.records.result import Metrics
from runner.tasks.supervised import acceptance
from runner.tasks.supervised.acceptance import ScoredAnswers
from runner.tasks.supervised.predictor import by_class

if TYPE_CHECKING:
    from runner.tasks.supervised.task import Supervised

ACCURACY = Metric("accuracy")
TOP = 5
CROSSINGS = {(False, True): "now accepted", (True, False): "no longer accepted"}


class RowComparison(Comparison):
    task: "Supervised"

    def differs(self) -> np.ndarray:
        """Says of each row whether the two models answer it differently."""
        found = self.predictions(by_labels=False)
        return np.asarray((found.model != found.baseline).reshape(len(self.logits), -1).any(1))

    def changed_rows(self) -> list[dict[str, Any]]:
        return self._described(np.flatnonzero(self.differs()).tolist())

    def _described(self, rows: list[int]) -> list[dict[str, Any]]:
        decode = self.model.predictor.decode
        answers = zip(
            rows, decode(self.baseline_logits[rows]), decode(self.logits[rows]), strict=True
        )
        changed = []
        for row, before, after in answers:
            example = self.model.eval_examples[row]
            cells = {
                "label": self.task.shown_label(example.label) if example.is_labelled else "",
                "baseline_prediction": before["prediction"],
                "prediction": after["prediction"],
            }
            if "score" in after:
                cells |= {"baseline_score": before["score"], "score": after["score"]}
            changed.append(self.task.describe_row(row) | cells)
        return changed

    def labelled_rows(self) -> list[int]:
        return [row for row, example in enumerate(self.model.eval_examples) if example.is_labelled]


class LabelComparison(RowComparison):
    """For models that give a row one named label, or several."""

    def class_counts(self) -> dict[str, ClassCounts]:
        found = self.predictions(by_labels=self.task.is_labelled)
        true = found.baseline if found.labels is None else found.labels
        counts = {}
        for number, name in enumerate(self.task.labels):
            flags = [has_label(array, number) for array in (found.model, found.baseline, true)]
            counts[name] = ClassCounts.of(*flags)
        return counts


class ClassComparison(LabelComparison):
    takes_threshold = True

    @property
    def _threshold(self) -> float | None:
        return self.task.config.evaluation.threshold

    @cached_property
    def _answers(self) -> tuple[ScoredAnswers, ScoredAnswers]:
        """The model's and the baseline's, with the scores that a deployment gets."""
        found, labelled = self.predictions(by_labels=self.task.is_labelled), self.labelled_rows()

        def answers(logits: np.ndarray, predictions: np.ndarray) -> ScoredAnswers:
            scores = np.array([answer["score"] for answer in self.model.predictor.decode(logits)])
            is_wrong = np.zeros(len(scores), bool)
            if labelled:
                is_wrong[labelled] = predictions != found.labels
            return ScoredAnswers(scores, is_wrong)

        return answers(self.logits, found.model), answers(self.baseline_logits, found.baseline)

    def further_metrics(self) -> Metrics:
        metrics = self._accuracies() | acceptance.score_metrics(*self._answers)
        if self._threshold:
            is_labelled = np.isin(np.arange(len(self.logits)), self.labelled_rows())
            metrics |= acceptance.threshold_metrics(*self._answers, is_labelled, self._threshold)
        return metrics

    def findings(self, metrics: Metrics) -> list[str]:
        moved = acceptance.score_finding(metrics)
        if self._threshold:
            return [moved, *acceptance.threshold_findings(metrics, self._threshold)]
        if not metrics["score_rmse"]:
            return []
        return [f"{moved} If you act on that score, set evaluation.threshold."]

    def changed_rows(self) -> list[dict[str, Any]]:
        if not self._threshold:
            return super().changed_rows()
        accepted, was_accepted = (answers.scores >= self._threshold for answers in self._answers)
        rows = np.flatnonzero(self.differs() | (accepted != was_accepted)).tolist()
        described = self._described(rows)
        for row, cells in zip(rows, described, strict=True):
            cells["crossed"] = CROSSINGS.get((was_accepted[row], accepted[row]), "")
        return described

    def changed_answers(self) -> int:
        return int(self.differs().sum())

    def _accuracies(self) -> Metrics:
        if not self.task.is_labelled:
            return {}
        paired = Paired.of(ACCURACY, self.predictions(by_labels=True))
        metrics = paired.summary("accuracy")
        if len(self.task.labels) > TOP:
            metrics["accuracy_top5"] = self._top_accuracy(self.logits, paired.labels)
            metrics["baseline_accuracy_top5"] = self._top_accuracy(
                self.baseline_logits, paired.labels
            )
        return metrics

    def _top_accuracy(self, logits: np.ndarray, labels: np.ndarray) -> float:
        # The lower index wins a tie, as in argmax.
        best = [
            np.argsort(-logits[row], kind="stable")[:TOP].tolist() for row in self.labelled_rows()
        ]
        return float(np.equal(best, labels[:, None]).any(1).mean())

    def thresholded_scores(self) -> Scores | None:
        return Scores.of_softmax(by_class(self.logits), by_class(self.baseline_logits))
