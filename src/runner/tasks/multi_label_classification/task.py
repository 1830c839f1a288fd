"""Any number of labels for a text, each with a logit of its own."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy

from runner.plugins import Example, Metric, Scores, Serving
from runner.plugins.task import Tensor
from runner.tasks.multi_label_classification.reader import LabelSetReader
from runner.tasks.supervised.named_classes import NamedClasses
from runner.tasks.supervised.text import TextTask
from runner.tasks.tokenized import REQUIREMENTS


def _counts(predictions: np.ndarray, labels: np.ndarray, axis: int | None) -> tuple[Any, Any]:
    """Returns the labels that both give, and those of each added up."""
    hits, predicted, true = (
        np.count_nonzero(one, axis) for one in (predictions & labels, predictions, labels)
    )
    return hits, predicted + true


def f1(predictions: np.ndarray, labels: np.ndarray, axis: int | None = None) -> float:
    """Returns micro-F1, or macro-F1 over axis 0. scikit-learn's is too slow for a bootstrap."""
    return _f1_of_totals(np.hstack(_counts(predictions, labels, axis)))


def _f1_of_totals(totals: np.ndarray) -> float:
    hits, both = np.split(totals, 2)
    return float(np.mean(2 * hits / np.maximum(both, 1)))


def _totals_by_row(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.stack(_counts(predictions, labels, 1), 1)


def _totals_by_label(predictions: np.ndarray, labels: np.ndarray) -> Any:
    """Is sparse, so that the time grows with the labels that apply."""
    found, true = (scipy.sparse.csr_array(one).astype(np.float32) for one in (predictions, labels))
    return scipy.sparse.hstack([found * true, found + true], "csr")


MICRO_F1 = Metric("micro_f1", f1, totals=(_totals_by_row, _f1_of_totals))
MACRO_F1 = Metric("macro_f1", partial(f1, axis=0), totals=(_totals_by_label, _f1_of_totals))


class MultiLabelClassification(TextTask, NamedClasses):
    problem_type = "multi_label_classification"
    quality_metrics = (MICRO_F1, MACRO_F1)
    reader = LabelSetReader
    prediction_columns = ("prediction", "score")
    serving = Serving("string", {"labels": ["name"], "scores": [0.5]}, REQUIREMENTS)

    def _choose_head(self, data: Any) -> None:
        train, evaluation = (
            [(label, row.place) for row in rows for label in row.label or ()]
            for rows in (data.train, data.evaluation)
        )
        self._map_labels(train, evaluation, data, self._head)

    def _encode_label(self, label: Any) -> tuple[int, ...]:
        return tuple(sorted({self._indices[name] for name in label}))

    def stack_labels(self, examples: Sequence[Example]) -> np.ndarray:
        flags = np.zeros((len(examples), len(self.labels)), bool)
        for row, example in zip(flags, examples, strict=True):
            row[list(example.label)] = 1
        return flags

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return logits > 0

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        # Summed over the labels, so that it weighs as much as a classifier's against other losses.
        total = binary_cross_entropy_with_logits(logits, labels.to(logits.dtype), reduction="sum")
        return total / len(labels)

    def teacher_divergence(
        self, logits: Tensor, teacher: Tensor, temperature: float, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        # The cross entropy less the teacher's own entropy is the KL divergence.
        logits, teacher = logits / temperature, teacher / temperature
        chances = teacher.sigmoid()
        return temperature**2 * (self.loss(logits, chances) - self.loss(teacher, chances))

    def sensitivity_terms(self, logits: Tensor) -> Tensor:
        chances = logits.detach().sigmoid()
        return logits * (chances * (1 - chances)).sqrt()

    def thresholded_scores(self, logits: np.ndarray, baseline: np.ndarray) -> Scores:
        return Scores("logits", logits, baseline, are_logits=True)

    def _shown_label(self, label: Any) -> list[str]:
        return [self.labels[index] for index in label]

    def _prediction_cells(self, logits: np.ndarray) -> Iterable[Sequence[Any]]:
        return (list(self._answer(row).values()) for row in logits)

    def _answer(self, logits: np.ndarray) -> dict[str, Any]:
        found = sorted(np.flatnonzero(logits > 0), key=lambda index: -logits[index])
        scores = (1 / (1 + np.exp(-logits[found]))).tolist()
        return {"labels": self._shown_label(found), "scores": scores}
