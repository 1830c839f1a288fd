"""One class for each row, from a logit for each class, or from one logit for two classes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from runner.core.errors import UserError
from runner.data.labels import normalise, one_logit_classes
from runner.measure.quality import Paired
from runner.plugins import Metric, Scores
from runner.plugins.task import Tensor
from runner.records.result import Metrics
from runner.tasks.supervised.named_classes import NamedClasses
from runner.tasks.supervised.task import SINGLE_LABEL

ANSWER = {"label": "name", "score": 0.5}
ACCURACY = Metric("accuracy")


def macro_f1(predictions: np.ndarray, labels: np.ndarray) -> float:
    from sklearn.metrics import f1_score

    return float(f1_score(labels, predictions, average="macro", zero_division=0))


class Classification(NamedClasses):
    problem_type = SINGLE_LABEL
    prediction_columns = ("prediction", "score")
    quality_metrics = (ACCURACY, Metric("macro_f1", macro_f1))

    def _choose_head(self, data: Any) -> None:
        train, evaluation = (
            [(row.label, row.place) for row in rows if row.label is not None]
            for rows in (data.train, data.evaluation)
        )
        head = self._head
        if head and len(head) == 1:
            head = self._two_classes({label for label, _ in train + evaluation}, data.class_names)
        self._map_labels(train, evaluation, data, head)
        wants_one = self._config.finetune.single_logit
        self._one_logit = wants_one if self.needs_new_head else len(self._head or ()) == 1
        if self._one_logit and len(self.labels) != 2:
            raise UserError(f"finetune.single_logit needs two classes, not {len(self.labels)}.")

    def _two_classes(self, found: set[str], names: Sequence[str]) -> list[str] | None:
        """Returns the classes that a head with one output tells apart, if the data has two."""
        name, (output,) = self._checkpoint.name, self._head or [""]
        if saved := self._checkpoint.config.get("class_names"):  # a job made this head
            return list(saved)
        if classes := one_logit_classes(found, output, self._config.data.class_map, names):
            self._reporter.note(
                f"{name} has one output, which is read as a logit for the class {classes[1]!r}. "
                "If it is a score, say model.task=text_regression."
            )
        elif len(found) <= 2:
            raise UserError(
                f"{name} has one output, and it is unclear which of {', '.join(sorted(found))} a "
                "high value stands for. Map that one to 1: 'data.label_map={other:0,that:1}'."
            )
        return classes

    def _match_head(self) -> list[int] | None:
        if not self._head or len(self._head) > 1:
            self._one_logit &= self._head is None
            return super()._match_head()
        found = [str(normalise(label)) for label in self.labels]
        if list(map(normalise, self._checkpoint.config.get("class_names") or ())) == found:
            self._one_logit = True
            return [0]
        classes = one_logit_classes(found, self._head[0], None, ()) or found
        self._one_logit = len(found) == 2 and classes == found
        return [0] if self._one_logit else None

    def _output_labels(self) -> list[str]:
        if not self._one_logit:
            return self.labels
        return self.labels[1:] if self.needs_new_head else self._head or []

    def _config_changes(self) -> dict[str, Any]:
        if self._one_logit:  # transformers applies a sigmoid to one output with no problem type
            return {"problem_type": None, "class_names": self.labels}
        return super()._config_changes()

    def _encode_label(self, label: Any) -> int:
        return self._indices[label]

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return super().to_predictions(_by_class(logits))

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return -_by_class(logits).log_softmax(-1).gather(1, labels[:, None]).mean()

    def teacher_divergence(
        self, logits: Tensor, teacher: Tensor, temperature: float, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        student, teacher = _by_class(logits), _by_class(teacher)
        return super().teacher_divergence(student, teacher, temperature, inputs)

    def sensitivity_terms(self, logits: Tensor) -> Tensor:
        return super().sensitivity_terms(_by_class(logits))

    def score(self, logits: np.ndarray, baseline_logits: np.ndarray) -> Metrics:

        if not (known := [n for n, row in enumerate(self.eval_examples) if row.is_labelled]):
            return {}
        paired = Paired.of(self, ACCURACY, (logits, baseline_logits), self.eval_examples)
        metrics = paired.summary("accuracy")
        both = {"accuracy_top5": logits, "baseline_accuracy_top5": baseline_logits}
        for name, found in both.items() if len(self.labels) > 5 else ():
            # The lower index wins a tie, as in argmax.
            best = [np.argsort(-found[row], kind="stable")[:5].tolist() for row in known]
            metrics[name] = float(np.equal(best, paired.labels[:, None]).any(1).mean())
        return metrics

    def thresholded_scores(self, logits: np.ndarray, baseline: np.ndarray) -> Scores:
        return Scores.of_softmax(_by_class(logits), _by_class(baseline))

    def _shown_label(self, label: Any) -> str:
        return self.labels[label]

    def _prediction_cells(self, logits: np.ndarray) -> Iterable[Sequence[Any]]:
        logits, names = _by_class(logits), self.labels
        names = [f"not {names[0]}", *names][-logits.shape[1] :]
        chances = scipy.special.softmax(logits, 1).max(1) if len(logits) else logits[:, 0]
        return zip([names[one] for one in logits.argmax(1)], chances.tolist(), strict=True)

    def _answer(self, logits: np.ndarray) -> dict[str, Any]:
        return dict(zip(ANSWER, next(iter(self._prediction_cells(logits[None]))), strict=True))


def _by_class(logits: Any) -> Any:
    """Turns one logit z into the logits [0, z], whose softmax is its sigmoid."""
    if logits.shape[-1] > 1:
        return logits
    both = logits[..., [0, 0]]
    both[..., 0] = 0
    return both
