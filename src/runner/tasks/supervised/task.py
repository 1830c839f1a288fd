"""Fits the head of each model to a task's labels."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from runner.checkpoints import heads
from runner.checkpoints.vision.description import Description
from runner.config import Config
from runner.core.errors import UnsupportedError
from runner.core.events import Reporter
from runner.data.label_mapping import match_head
from runner.plugins import UNLABELLED, Checkpoint, Task, TaskModel
from runner.tasks.supervised.model import Head, SupervisedModel

MAX_LABELS_SHOWN = 12
SINGLE_LABEL = "single_label_classification"
OTHER_HEADS = re.compile(r"For(Token|Question|Multiple|Audio[A-Z]\w+|XVector|Semantic|Object)")


class Supervised(Task):
    """One subclass reads and prepares a kind of input, and another handles a kind of head."""

    auto_class: ClassVar[str]  # of transformers
    problem_type: ClassVar[str]  # as transformers names the kind of head
    model_class: ClassVar[type[SupervisedModel]]
    eval_rows: Sequence[Any]  # each has a `label`, which may be None

    def __init__(self, config: Config, baseline: Checkpoint, reporter: Reporter) -> None:
        self.config, self.reporter, self._baseline = config, reporter, baseline
        self._head_names = self._find_head(baseline)
        self._head = self._choose_head(self._read())

    @abstractmethod
    def _read(self) -> Any:
        """Chooses the rows to use, and returns all of `train`, `evaluation` and `class_names`."""

    @abstractmethod
    def _choose_head(self, data: Any) -> Head:
        """Sets `labels`, and returns the baseline's head for them."""

    @abstractmethod
    def _encode_label(self, label: Any) -> Any:
        """Returns a row's label as an `Example` holds it."""

    @abstractmethod
    def describe_row(self, number: int) -> dict[str, Any]:
        """Returns the cells by which a user knows an evaluation row."""

    @abstractmethod
    def shown_label(self, label: Any) -> Any:
        """Returns an `Example`'s label as a prediction is shown."""

    def label_of(self, row: Any) -> Any:
        return UNLABELLED if row.label is None else self._encode_label(row.label)

    def unit_labels(self) -> list[Any]:
        return list(map(self.label_of, self.eval_rows))

    def open_model(self, checkpoint: Checkpoint) -> TaskModel:
        if checkpoint is self._baseline:
            return self.model_class(self, checkpoint, self._head)
        names = self._find_head(checkpoint)
        head = self._match_head(checkpoint, names)
        if head.is_new:
            self.reporter.note(f"{checkpoint.name} has no head for these labels, and needs one.")
        elif names and head.order and len(names) > 1:
            matched = [names[index] for index in head.order]
            if matched != self.labels:
                pairs = [
                    f"{own} = {other}" for own, other in zip(self.labels, matched, strict=True)
                ]
                self.reporter.note(f"Labels of {checkpoint.name}: {shown(pairs)}")
        return self.model_class(self, checkpoint, head)

    def _match_head(self, checkpoint: Checkpoint, names: list[str] | None) -> Head:
        """Returns the head of a model other than the baseline. `names` are those of its outputs."""
        order = match_head(self.labels, names)
        return Head(list(self.labels), is_new=order is None, order=order)

    def _find_head(self, checkpoint: Checkpoint) -> list[str] | None:
        """Returns the names of the outputs of the checkpoint's head, if this task can use it."""
        from runner.checkpoints.classifier import head_labels

        if checkpoint.state_dict:
            if not self.recognises(checkpoint):
                raise UnsupportedError(
                    f"{checkpoint.name} is a {checkpoint.model_type} model. Say "
                    "model.task=image_classification."
                )
            return Description.from_json(checkpoint.config).labels or None
        head = head_labels(checkpoint, self.auto_class)
        for warning in [*heads.parts_left_out(checkpoint), *heads.own_class(checkpoint, head)]:
            self.reporter.warn(warning, "checkpoint_part_unused")
        if head and (kind := declared_problem_type(checkpoint)) not in (None, self.problem_type):
            fact = f"{checkpoint.name} has a head for {kind}, not for {self.problem_type}."
            if not checkpoint.allows_unused_weights:
                raise UnsupportedError(
                    f"{fact} Give labels of that kind and leave model.task unset (only text "
                    f"models may have other heads than a classifier's). {heads.DISCARD}"
                )
            self.reporter.warn(f"{fact} It is thrown away.", "head_replaced")
            return None
        return head

    def _announce_new_head(self, new: str, advice: str = "") -> None:
        checkpoint, head = self._baseline, self._head_names
        kinds = checkpoint.config.get("architectures") or ()
        if head:
            own = f"{len(head)} classes" if len(head) > MAX_LABELS_SHOWN else ", ".join(head)
            why = f"The data's labels do not fit the model's ({own}), so its trained head is"
        elif other := next(filter(OTHER_HEADS.search, kinds), None):
            why, advice = (
                f"The head of {checkpoint.name}, a {other}, is for another task. It is",
                "",
            )
        else:
            return self.reporter.note(f"The checkpoint has no head to keep, so it gets {new}.")
        self.reporter.warn(f"{why} thrown away, and it gets {new}.{advice}", "head_replaced")


def declared_problem_type(checkpoint: Checkpoint) -> str | None:
    kind, names = checkpoint.config.get("problem_type"), checkpoint.config.get("id2label") or ()
    # A head for one label that may or may not apply is a binary classifier's.
    return SINGLE_LABEL if kind == "multi_label_classification" and len(names) == 1 else kind


def shown(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_LABELS_SHOWN]) + (", ..." if names[MAX_LABELS_SHOWN:] else ".")
