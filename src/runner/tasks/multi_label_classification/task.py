"""Trains and scores each label as a yes or no of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.plugins import Example, Scores, Tensor, Wording
from runner.tasks.multi_label_classification.metrics import MACRO_F1, MICRO_F1
from runner.tasks.multi_label_classification.predictor import MultiLabelClassifier
from runner.tasks.multi_label_classification.reader import LabelSetReader
from runner.tasks.supervised.comparison import LabelComparison
from runner.tasks.supervised.model import Head
from runner.tasks.supervised.named_classes import NamedClasses
from runner.tasks.supervised.text import TextTask


class MultiLabelComparison(LabelComparison):
    def thresholded_scores(self) -> Scores:
        return Scores("logits", self.logits, self.baseline_logits, are_logits=True)


class MultiLabelClassification(TextTask, NamedClasses):
    problem_type = "multi_label_classification"
    quality_metrics = (MICRO_F1, MACRO_F1)
    reader = LabelSetReader
    predictor_class = MultiLabelClassifier
    comparison_class = MultiLabelComparison
    wording = Wording(Path(__file__).with_name("snippet.py.jinja"))

    def _choose_head(self, data: Any) -> Head:
        train, evaluation = (
            [(label, row.place) for row in rows for label in row.label or ()]
            for rows in (data.train, data.evaluation)
        )
        is_new = self._map_labels(train, evaluation, data, self._head_names)
        return Head(list(self.labels), is_new)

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

    def shown_label(self, label: Any) -> list[str]:
        return [self.labels[index] for index in label]
