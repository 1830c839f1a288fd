"""One class for each row, from a logit for each class, or from one logit for two classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runner.core.errors import UserError
from runner.data.label_mapping import one_logit_classes
from runner.data.labels import normalise
from runner.plugins import Checkpoint, Metric, Tensor
from runner.tasks.supervised.comparison import ACCURACY, ClassComparison
from runner.tasks.supervised.model import Head
from runner.tasks.supervised.named_classes import NamedClasses
from runner.tasks.supervised.predictor import by_class
from runner.tasks.supervised.task import SINGLE_LABEL


def macro_f1(predictions: np.ndarray, labels: np.ndarray) -> float:
    from sklearn.metrics import f1_score

    return float(f1_score(labels, predictions, average="macro", zero_division=0))


class Classification(NamedClasses):
    problem_type = SINGLE_LABEL
    comparison_class = ClassComparison
    quality_metrics: tuple[Metric, ...] = (ACCURACY, Metric("macro_f1", macro_f1))

    def _choose_head(self, data: Any) -> Head:
        train, evaluation = (
            [(row.label, row.place) for row in rows if row.label is not None]
            for rows in (data.train, data.evaluation)
        )
        head = self._head_names
        if head and len(head) == 1:
            head = self._two_classes({label for label, _ in train + evaluation}, data.class_names)
        is_new = self._map_labels(train, evaluation, data, head)
        has_one_output = len(self._head_names or ()) == 1
        if not (self.config.finetune.single_logit if is_new else has_one_output):
            return Head(list(self.labels), is_new)
        if len(self.labels) != 2:
            raise UserError(f"finetune.single_logit needs two classes, not {len(self.labels)}.")
        return self._one_logit_head(None if is_new else self._head_names)

    def _one_logit_head(self, names: list[str] | None) -> Head:
        """Returns a head with this name for its one output, or else a new one."""
        return Head(names or list(self.labels[1:]), is_new=not names, is_one_logit=True)

    def _two_classes(self, found: set[str], names: Sequence[str]) -> list[str] | None:
        """Returns the classes that a head with one output tells apart, if the data has two."""
        name, (output,) = self._baseline.name, self._head_names or [""]
        if saved := self._baseline.config.get("class_names"):  # a job made this head
            return list(saved)
        if classes := one_logit_classes(found, output, self.config.data.class_map, names):
            self.reporter.note(
                f"{name} has one output, which is read as a logit for the class {classes[1]!r}. "
                "If it is a score, say model.task=text_regression."
            )
        elif len(found) <= 2:
            raise UserError(
                f"{name} has one output, and it is unclear which of {', '.join(sorted(found))} a "
                "high value stands for. Map that one to 1: 'data.label_map={other:0,that:1}'."
            )
        return classes

    def _match_head(self, checkpoint: Checkpoint, names: list[str] | None) -> Head:
        if names is None and self._head.is_one_logit:
            return self._one_logit_head(None)
        if not names or len(names) > 1:
            return super()._match_head(checkpoint, names)
        ours = [str(normalise(label)) for label in self.labels]
        saved = list(map(normalise, checkpoint.config.get("class_names") or ()))
        inferred = one_logit_classes(ours, names[0], None, ()) or ours
        if saved == ours or (len(ours) == 2 and inferred == ours):
            return self._one_logit_head(names)
        return Head(list(self.labels), is_new=True)

    def _encode_label(self, label: Any) -> int:
        return self._indices[label]

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return super().to_predictions(by_class(logits))

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return -by_class(logits).log_softmax(-1).gather(1, labels[:, None]).mean()

    def teacher_divergence(
        self, logits: Tensor, teacher: Tensor, temperature: float, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        student, teacher = by_class(logits), by_class(teacher)
        return super().teacher_divergence(student, teacher, temperature, inputs)

    def sensitivity_terms(self, logits: Tensor) -> Tensor:
        return super().sensitivity_terms(by_class(logits))

    def shown_label(self, label: Any) -> str:
        return self.labels[label]
