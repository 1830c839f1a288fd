"""What the tasks share whose model is an encoder with a head, and whose rows have a label."""

import copy
import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from runner.checkpoints import heads
from runner.checkpoints.saved import Origin
from runner.checkpoints.vision.description import Description, numbered_labels
from runner.config import Config
from runner.core.errors import UnsupportedError
from runner.core.events import Reporter
from runner.data.batching import Stream
from runner.data.labels import match_head
from runner.plugins import UNLABELLED, Checkpoint, Engine, Inputs, Task

MAX_LABELS_SHOWN = 12
SINGLE_LABEL = "single_label_classification"
OTHER_HEADS = re.compile(r"For(Token|Question|Multiple|Audio[A-Z]\w+|XVector|Semantic|Object)")


class Supervised(Task):
    """One subclass reads and prepares a kind of input, and another handles a kind of head."""

    auto_class: ClassVar[str]  # of transformers
    problem_type: ClassVar[str]  # as transformers names the kind of head

    def __init__(self, config: Config, checkpoint: Checkpoint, reporter: Reporter) -> None:
        self._config, self._reporter, self._checkpoint = config, reporter, checkpoint
        self._head = self._find_head()
        self._head_order: list[int] | None = None
        self._choose_head(self._read())
        self._load_preprocessor(config.lengths)
        self._make_examples()

    @abstractmethod
    def _read(self) -> Any:
        """Chooses the rows to use, and returns all of `train`, `evaluation` and `class_names`."""

    @abstractmethod
    def _choose_head(self, data: Any) -> None:
        """Sets `labels` and `needs_new_head`."""

    @abstractmethod
    def _encode_label(self, label: Any) -> Any:
        """Returns a row's label as an `Example` holds it."""

    @abstractmethod
    def _load_preprocessor(self, lengths: Mapping[str, int]) -> None: ...

    @abstractmethod
    def _make_examples(self) -> None: ...

    @abstractmethod
    def _request_inputs(self, row: Sequence[Any]) -> Inputs:
        """Prepares one row of a request to a served model, as `collate` does."""

    @abstractmethod
    def _answer(self, logits: np.ndarray) -> dict[str, Any]:
        """Returns what a served model answers for one row's outputs."""

    @abstractmethod
    def _prediction_cells(self, logits: np.ndarray) -> Iterable[Sequence[Any]]:
        """Returns each row's values for `prediction_columns`."""

    @abstractmethod
    def _describe_row(self, number: int) -> dict[str, Any]:
        """Returns the cells by which a user knows an evaluation row."""

    def _shown_label(self, label: Any) -> Any:
        """Returns an `Example`'s label as a prediction is shown."""
        return label[0]

    def _differ(self, logits: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        differences = self.to_predictions(logits) != self.to_predictions(baseline)
        return np.asarray(differences.reshape(len(logits), -1).any(1))

    def changed_rows(self, logits: np.ndarray, baseline: np.ndarray) -> list[dict[str, Any]]:
        rows, changed = np.flatnonzero(self._differ(logits, baseline)), []
        answers = (self._prediction_cells(one[rows]) for one in (baseline, logits))
        for row, before, after in zip(rows, *answers, strict=True):
            example = self.eval_examples[row]
            label = self._shown_label(example.label) if example.is_labelled else ""
            cells = {"label": label, "baseline_prediction": before[0], "prediction": after[0]}
            changed.append(self._describe_row(row) | cells)
        return changed

    def output_order(self) -> Sequence[int] | None:
        return self._head_order

    def predict(
        self, engine: Engine, rows: Sequence[Sequence[Any]], batch_size: int
    ) -> Iterable[Sequence[Any]]:
        return self._prediction_cells(self._request_logits(engine, rows, batch_size))

    def _request_logits(
        self, engine: Engine, rows: Sequence[Sequence[Any]], batch_size: int
    ) -> np.ndarray:
        """Runs the rows one at a time, since padding would change some models' answers."""
        inputs = Stream(self._request_inputs, rows)
        return np.concatenate([engine.infer(engine.adapt(one)) for one in inputs])

    def _config_changes(self) -> dict[str, Any]:
        return {"problem_type": self.problem_type}

    def _output_labels(self) -> list[str]:
        return self.labels

    def _match_head(self) -> list[int] | None:
        return match_head(self.labels, self._head)

    def _label_of(self, row: Any) -> Any:
        return UNLABELLED if row.label is None else self._encode_label(row.label)

    def for_checkpoint(self, checkpoint: Checkpoint) -> Self:
        other = copy.copy(self)
        other._checkpoint = checkpoint
        other._head = head = other._find_head()
        other._head_order = order = other._match_head()
        other.needs_new_head = order is None
        if head and order and len(head) > 1 and [head[index] for index in order] != self.labels:
            pairs = [f"{own} = {head[i]}" for own, i in zip(self.labels, order, strict=True)]
            self._reporter.note(f"Labels of {checkpoint.name}: {shown(pairs)}")
        if order is None:
            self._reporter.note(f"{checkpoint.name} has no head for these labels, and needs one.")
        other._load_preprocessor(self._config.lengths)
        other._make_examples()
        return other

    def load_network(self) -> Any:
        from runner.checkpoints import classifier
        from runner.checkpoints.vision import classifier as vision

        checkpoint, labels = self._checkpoint, self._output_labels()
        head: Any = {"new_head": self.needs_new_head, "head_order": self._head_order}
        if weights := checkpoint.state_dict:
            description = Description.from_json(checkpoint.config)
            return vision.load_classifier(description, weights, labels, **head)
        changes = self._config_changes()
        return classifier.load_classifier(checkpoint, self.auto_class, labels, changes, **head)

    @classmethod
    def for_serving(cls, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Self:
        task, config = cls.__new__(cls), checkpoint.config
        # transformers leaves its default names out of config.json.
        names = config.get("id2label") or dict(enumerate(numbered_labels(2)))
        labels = config.get("class_names") or [names[key] for key in sorted(names, key=int)]
        spellings = origin.label_spellings if (origin := Origin.find(checkpoint.folder)) else {}
        task.labels = [spellings.get(label, label) for label in labels]
        task._checkpoint = checkpoint
        task._load_preprocessor({})
        return task

    def serve(self, engine: Engine, row: Sequence[Any]) -> dict[str, Any]:
        return self._answer(engine.infer(engine.adapt(self._request_inputs(row)))[0])

    def _find_head(self) -> list[str] | None:
        """Returns the names of the outputs of the checkpoint's head, if this task can use it."""
        from runner.checkpoints.classifier import head_labels

        checkpoint = self._checkpoint
        if checkpoint.state_dict:
            if not self.recognises(checkpoint):
                raise UnsupportedError(
                    f"{checkpoint.name} is a {checkpoint.model_type} model. Say "
                    "model.task=image_classification."
                )
            return Description.from_json(checkpoint.config).labels or None
        head = head_labels(checkpoint, self.auto_class)
        for warning in [*heads.parts_left_out(checkpoint), *heads.own_class(checkpoint, head)]:
            self._reporter.warn(warning, "checkpoint_part_unused")
        if head and (kind := declared_problem_type(checkpoint)) not in (None, self.problem_type):
            fact = f"{checkpoint.name} has a head for {kind}, not for {self.problem_type}."
            if not checkpoint.allows_unused_weights:
                raise UnsupportedError(
                    f"{fact} Give labels of that kind and leave model.task unset (only text "
                    f"models may have other heads than a classifier's). {heads.DISCARD}"
                )
            self._reporter.warn(f"{fact} It is thrown away.", "head_replaced")
            return None
        return head

    def _announce_new_head(self, new: str, advice: str = "") -> None:
        checkpoint, head = self._checkpoint, self._head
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
            return self._reporter.note(f"The checkpoint has no head to keep, so it gets {new}.")
        self._reporter.warn(f"{why} thrown away, and it gets {new}.{advice}", "head_replaced")


def declared_problem_type(checkpoint: Checkpoint) -> str | None:
    kind, names = checkpoint.config.get("problem_type"), checkpoint.config.get("id2label") or ()
    # A head for one label that may or may not apply is a binary classifier's.
    return SINGLE_LABEL if kind == "multi_label_classification" and len(names) == 1 else kind


def shown(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_LABELS_SHOWN]) + (", ..." if names[MAX_LABELS_SHOWN:] else ".")
