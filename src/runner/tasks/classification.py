"""What the classification tasks share: labels, the head, the loss and the scores."""

from __future__ import annotations

import copy
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from runner.config import Config
from runner.core.errors import UnsupportedError, UserError
from runner.core.events import Reporter
from runner.core.result import Metrics
from runner.data.labels import LabelMapping, is_numbered_like, map_labels, match_head
from runner.data.other_tasks import refuse_other_tasks
from runner.models import heads
from runner.models.checkpoint import Checkpoint
from runner.plugins import UNLABELLED, Example, Task

if TYPE_CHECKING:
    import torch

MAX_LABELS_SHOWN = 12
OTHER_HEADS = re.compile("For(Token|Question|Multiple|Audio[A-Z]\\w+|XVector|Semantic|Object)")


class Labelled(Protocol):
    @property
    def label(self) -> str | None: ...
    @property
    def place(self) -> object: ...


class LabelledData(Protocol):
    @property
    def train(self) -> Sequence[Labelled]: ...
    @property
    def evaluation(self) -> Sequence[Labelled]: ...
    @property
    def class_names(self) -> Sequence[str]: ...


class Classification(Task):
    auto_class: ClassVar[str]  # of transformers

    def __init__(self, config: Config, checkpoint: Checkpoint, reporter: Reporter) -> None:
        self._config, self._reporter = config, reporter
        self._head = self._open(checkpoint)
        self._mapping = self._map_labels(self._read(), self._head)
        self.labels, self.needs_new_head = self._mapping.classes, not self._mapping.fits_head
        self._head_order: list[int] | None = None
        self._prepare()

    @abstractmethod
    def _read(self) -> LabelledData:
        """Chooses the rows to use, and returns all the rows, whose labels make the classes."""

    @abstractmethod
    def _prepare(self) -> None:
        """Loads the checkpoint's preprocessor, and makes the examples with it."""

    def _config_changes(self) -> dict[str, Any]:
        return {}

    def for_checkpoint(self, checkpoint: Checkpoint) -> Self:
        other = copy.copy(self)
        head = other._open(checkpoint)
        other._head_order = order = match_head(self.labels, head)
        other.needs_new_head = order is None
        if head and order and [head[index] for index in order] != self.labels:
            pairs = [f"{own} = {head[i]}" for own, i in zip(self.labels, order, strict=True)]
            self._reporter.note(f"Labels of {checkpoint.name}: {_shown(pairs)}")
        if order is None:
            self._reporter.note(
                f"{checkpoint.name} has no head for this job's labels, so it needs a new one."
            )
        other._prepare()
        return other

    def load_network(self) -> torch.nn.Module:
        if (description := self._checkpoint.description) and self._checkpoint.state_dict:
            from runner.models.vision import classifier

            return classifier.load_classifier(
                description,
                self._checkpoint.state_dict,
                self.labels,
                new_head=self.needs_new_head,
                head_order=self._head_order,
            )
        from runner.models.classifier import load_classifier

        network: torch.nn.Module = load_classifier(
            self._checkpoint,
            self.auto_class,
            self.labels,
            self._config_changes(),
            new_head=self.needs_new_head,
            head_order=self._head_order,
        )
        return network

    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        from torch.nn.functional import cross_entropy

        total = cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="sum")
        return total / (labels != UNLABELLED).sum().clamp(min=1)

    def measure(self, logits: np.ndarray, examples: Sequence[Example]) -> Metrics:
        from runner.measure.accuracy import accuracy_and_loss

        return accuracy_and_loss(logits, np.array([example.label for example in examples]))

    def score(self, logits: np.ndarray, baseline_logits: np.ndarray) -> Metrics:
        from runner.measure.accuracy import compare, defect

        labels = np.array([example.label for example in self.eval_examples])
        if problem := defect(baseline_logits, labels):
            fine_tuned = not self._mapping.fits_head or self._config.finetune.enabled is True
            advice = (
                "Check the labels, finetune.epochs and finetune.learning_rate."
                if fine_tuned
                else "Check the label mapping, or train on your data with finetune.enabled=true."
            )
            self._reporter.warn(f"The baseline {problem}. {advice}")
        if problem := defect(logits, labels):
            self._reporter.warn(f"The compressed model {problem}. Do not ship it.")
        return compare(logits, baseline_logits, labels)

    def _open(self, checkpoint: Checkpoint) -> list[str] | None:
        """Turns to this checkpoint, and returns the classes of its head, if it has one."""
        self._checkpoint = checkpoint
        if description := checkpoint.description:
            if not self.recognises(checkpoint):
                raise UnsupportedError(
                    f"{checkpoint.name} is a {checkpoint.model_type} model. Say "
                    "model.task=image_classification."
                )
            head = description.labels or None
        else:
            from runner.models.classifier import head_labels
            from runner.models.pretrained import load_config

            self._model_config = load_config(checkpoint)
            head = head_labels(checkpoint, self.auto_class)
            for warning in [*heads.parts_left_out(checkpoint), *heads.own_class(checkpoint, head)]:
                self._reporter.warn(warning)
        if head and (kind := heads.unsupported_kind(checkpoint, len(head))):
            if not checkpoint.allows_unused_weights:
                raise heads.refuse_head(checkpoint, kind)
            self._reporter.warn(f"{checkpoint.name} has {kind}, which is thrown away.")
            return None
        return head

    def _class_of(self, row: Labelled) -> int:
        return UNLABELLED if row.label is None else self._mapping.indices[row.label]

    def _map_labels(self, data: LabelledData, head: list[str] | None) -> LabelMapping:
        rows = [*data.train, *data.evaluation]
        counts = Counter(row.label for row in rows if row.label is not None)
        label_map = self._config.data.class_map
        mapping = map_labels(counts, head, label_map, data.class_names)
        if self._checkpoint.state_dict and label_map is None and is_numbered_like(head, mapping):
            # A state dict has no names, but both libraries' loaders number the folders so.
            mapping = replace(mapping, fits_head=True)
            self._reporter.warn(
                "The weights do not name their classes, so the data's are taken in alphabetical "
                "order. Check the printed mapping, and set data.label_map if it is wrong."
            )
        if not mapping.fits_head and label_map is None and not data.class_names:
            refuse_other_tasks({row.label: row.place for row in rows[::-1] if row.label})
        total = counts.total()
        if pairs := [
            f"{name} -> {mapping.classes[index]} ({counts[name]} rows, {counts[name] / total:.0%})"
            for name, index in sorted(mapping.indices.items(), key=lambda item: item[1])
        ]:
            self._reporter.note(f"Labels: {_shown(pairs)}")
        if not mapping.fits_head:
            self._check_new_classes(data, mapping, head)
        elif 0 < (used := len(set(mapping.indices.values()))) < len(mapping.classes):
            fact = f"The data has {used} of the model's {len(mapping.classes)} classes."
            if mapping.is_imagenet:
                self._reporter.note(fact)
            else:
                self._reporter.warn(
                    f"{fact} Check the printed label mapping, and set data.label_map if it is "
                    "wrong."
                )
        return mapping

    def _check_new_classes(
        self, data: LabelledData, mapping: LabelMapping, head: list[str] | None
    ) -> None:
        # A typo or a spreadsheet's total row must not become a class, or cost the model its head.
        rows = [*data.train, *data.evaluation]
        sizes = Counter(mapping.indices[row.label] for row in rows if row.label is not None)
        for row in rows:
            if row.label is not None and sizes[mapping.indices[row.label]] == 1:
                raise UserError(
                    f"{row.place} has the label {row.label!r}, which no other row has. "
                    "Correct or remove it, or merge it into another with data.label_map."
                )
        trained = {mapping.indices[row.label] for row in data.train if row.label is not None}
        if len(trained) < 2:
            if head is None and heads.is_embedder(self._checkpoint):
                raise heads.refuse_embedder(self._checkpoint, "")
            why = "has no head for the data's labels" if head else "has no classification head"
            raise UserError(
                f"The model {why}, and the training rows have {len(trained)} class(es), too few "
                "to train one. Give labelled training rows of at least two, or set "
                "data.label_map."
            )
        self._announce_new_head(mapping, head)
        for row in data.evaluation:
            if row.label is not None and mapping.indices[row.label] not in trained:
                raise UserError(
                    f"{row.place} has the label {row.label!r}, which no training row has. "
                    "Correct it, or merge it into another with data.label_map."
                )

    def _announce_new_head(self, mapping: LabelMapping, head: list[str] | None) -> None:
        checkpoint, new = self._checkpoint, f"a new head for {len(mapping.classes)} classes"
        if head is None:
            kinds = checkpoint.config.get("architectures") or ()
            if other := next((kind for kind in kinds if OTHER_HEADS.search(kind)), None):
                self._reporter.warn(
                    f"The head of {checkpoint.name}, a {other}, is for another task. It is "
                    f"thrown away, and the model gets {new}."
                )
            else:
                self._reporter.note(f"The checkpoint has no classification head, so it gets {new}.")
            return
        own = f"{len(head)} classes" if len(head) > MAX_LABELS_SHOWN else ", ".join(head)
        example = ""
        if len(head) == len(mapping.classes) <= 3 and all(map(str.isalnum, mapping.indices)):
            pairs = ",".join(f"{label}:{index}" for label, index in mapping.indices.items())
            example = f", such as 'data.label_map={{{pairs}}}' if that is their order"
        self._reporter.warn(
            f"The data's labels do not fit the model's ({own}), so its trained head is thrown "
            f"away, and it gets {new}. To keep it, map the labels with data.label_map{example}."
        )


def _shown(pairs: Sequence[str]) -> str:
    more = ", ..." if len(pairs) > MAX_LABELS_SHOWN else "."
    return ", ".join(pairs[:MAX_LABELS_SHOWN]) + more
