"""What the tasks share whose model gives outputs for each token, over overlapping windows."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, ClassVar, Self

import numpy as np

from runner.checkpoints import students
from runner.checkpoints.saved import Origin
from runner.config import Config
from runner.core import digests
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.batching import infer_rows
from runner.data.labels import match_head
from runner.data.sampling import sample
from runner.data.text import row_key
from runner.plugins import Checkpoint, Engine, Example
from runner.tasks.supervised.text import TextTask
from runner.tasks.tokenized import Tokenized, rows_to_check
from runner.tasks.windowed.windows import Covered


class Windowed(Tokenized):
    """A row is a window, and a scored unit is the sentence or question that windows cover."""

    precedence = -1  # a package's own task for such checkpoints goes first
    rows_at_once = 4096
    architecture: ClassVar[str]  # how the names of its classes in transformers end
    usual_window: ClassVar[int | None] = None  # in tokens. None: the model's limit
    usual_training_units: ClassVar[int | None] = None  # where no fine-tune needs them all
    _unlabelled_units: Sequence[Any] = ()

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        return checkpoint.has_architecture(cls.architecture)

    @classmethod
    def takes_checkpoint(cls, checkpoint: Checkpoint) -> bool:
        return cls.recognises(checkpoint) or TextTask.takes_checkpoint(checkpoint)

    @classmethod
    def default_student(cls, baseline: Checkpoint) -> str | None:
        return students.with_same_tokens(baseline)

    def __init__(self, config: Config, checkpoint: Checkpoint, reporter: Reporter) -> None:
        self._config, self._checkpoint, self._reporter = config, checkpoint, reporter
        self._head, self._head_order = self._find_head(), list[int]()
        train, evaluation = self._read()
        self._held_out = {unit.identity for unit in evaluation}
        fine_tunes = self.needs_new_head or config.finetune.enabled is True
        most = config.data.max_train or (None if fine_tunes else self.usual_training_units)
        self._train_units = sample(train, most, config.seed)
        if len(self._train_units) < len(train) and not config.data.max_train:
            reporter.note(f"{most:,} of the training {self.unit_name} are used (data.max_train).")
        self._eval_units = sample(evaluation, config.data.max_eval, config.seed)
        self._load_window_tokenizer(config.lengths)
        self.train_examples = self._examples(self._train_units, self._cover(self._train_units))
        self._cover_evaluation()
        if long := sum(len(one.windows) > 1 for one in self._covered):
            reporter.note(
                f"{long} evaluation {self.unit_name} do not fit {self._tokenizer.model_max_length} "
                "tokens (data.max_length), and are covered by overlapping windows."
            )

    @abstractmethod
    def _read(self) -> tuple[Sequence[Any], Sequence[Any]]:
        """Returns the training and the evaluation units, and sets `labels` and `needs_new_head`."""

    @abstractmethod
    def _cover(self, units: Sequence[Any]) -> list[Covered]: ...

    @abstractmethod
    def _window_labels(self, unit: Any, covered: Covered) -> list[Any]:
        """Returns the label of each of the unit's windows."""

    def _load_window_tokenizer(self, lengths: Mapping[str, int]) -> None:
        self._load_preprocessor(lengths)
        is_own = self._checkpoint.ir_folder and Origin.find(self._checkpoint.folder)
        if self.usual_window and "data.max_length" not in lengths and not is_own:
            self._tokenizer.model_max_length = min(self.usual_window, self._token_limit)

    def _examples(self, units: Sequence[Any], covered: Sequence[Covered]) -> list[Example]:
        return [
            Example(window.features, len(window.features["input_ids"]), label)
            for unit, one in zip(units, covered, strict=True)
            for window, label in zip(one.windows, self._window_labels(unit, one), strict=True)
        ]

    def _cover_evaluation(self) -> None:
        self._covered = self._cover(self._eval_units)
        self.eval_examples = self._examples(self._eval_units, self._covered)

    def _by_unit(self, rows: Any, covered: Sequence[Covered] | None = None) -> list[Any]:
        """Splits what there is for each window into a part for each unit."""
        parts, start = [], 0
        for one in covered or self._covered:
            parts.append(rows[start : (start := start + len(one.windows))])
        return parts

    def _infer(
        self, engine: Engine, units: Sequence[Any], batch_size: int
    ) -> Iterator[tuple[Any, Covered, np.ndarray]]:
        """Yields each unit with its windows, and their logits."""
        covered = self._cover(units)
        logits = infer_rows(self, engine, self._examples(units, covered), batch_size)
        return zip(units, covered, self._by_unit(logits, covered), strict=True)

    def output_order(self) -> Sequence[int] | None:
        return self._head_order

    @abstractmethod
    def _find_head(self) -> list[str] | None:
        """Returns the names of the outputs of the checkpoint's head, if it is this task's."""

    def _announce_new_head(self) -> None:
        checkpoint = self._checkpoint
        kind = next(iter(checkpoint.config.get("architectures") or ()), "")
        if "For" in kind and not kind.endswith(("ForMaskedLM", "ForPreTraining")):
            self._reporter.warn(
                f"The head of {checkpoint.name}, a {kind}, does not fit this task and data. It is "
                "thrown away, and a new one is trained.",
                "head_replaced",
            )
        else:
            self._reporter.note("The checkpoint has no head to keep, so it gets a new one.")

    def leave_out_rows_of(self, other: Self) -> None:
        seen = other._held_out | {
            unit.identity for unit in [*other._train_units, *other._unlabelled_units]
        }
        self._eval_units = [unit for unit in self._eval_units if unit.identity not in seen]
        self._cover_evaluation()

    def training_keys(self) -> set[int]:
        return {row_key(unit.identity) for unit in [*self._train_units, *self._unlabelled_units]}

    def leave_out(self, keys: Set[int]) -> bool:
        units = [unit for unit in self._eval_units if row_key(unit.identity) not in keys]
        if 0 < len(units) < len(self._eval_units):
            self._eval_units = units
            self._cover_evaluation()
        return bool(units)

    @abstractmethod
    def _texts_of(self, unit: Any) -> tuple[str, ...]:
        """Returns what a user would give the tokenizer."""

    def check_source(self) -> None:
        pairs = zip(self._eval_units, self._covered, strict=True)
        whole = [(unit, covered) for unit, covered in pairs if covered.is_whole]
        chosen = [whole[n] for n in rows_to_check([len(unit.text) for unit, _ in whole])]
        units, covered = [unit for unit, _ in chosen], [one for _, one in chosen]
        rows, examples = list(map(self._texts_of, units)), self._examples(units, covered)
        self._check_in_transformers(f"AutoModel{self.architecture}", rows, examples)

    def for_checkpoint(self, checkpoint: Checkpoint) -> Self:
        other = copy.copy(self)
        other._checkpoint = checkpoint
        other._head = other._find_head()
        other._head_order = match_head(self.labels, other._head) or []
        other.needs_new_head = not other._head_order
        other._load_window_tokenizer({"data.max_length": self._tokenizer.model_max_length})
        units = self._train_units[:200] or self._eval_units[:200]
        ours, theirs = (
            [w.features["input_ids"] for one in task._cover(units) for w in one.windows]
            for task in (self, other)
        )
        if ours != theirs or self._tokenizer.get_vocab() != other._tokenizer.get_vocab():
            raise UserError(
                f"{checkpoint.name} splits text into other tokens than {self._checkpoint.name}, "
                "and this task compares models token by token. Give one with the same tokenizer."
            )
        return other

    def transfer_digest(self) -> str:
        texts = [
            [unit.text for unit in part] for part in (self._train_units, self._unlabelled_units)
        ]
        return digests.of_values(texts, sorted(self._held_out))
