"""The sentences or questions of a job, and the models that take them."""

from abc import abstractmethod
from collections.abc import Sequence, Set
from functools import cached_property
from typing import Any, ClassVar

from runner.checkpoints import heads, students
from runner.config import Config
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.batching import chunks
from runner.data.label_mapping import match_head
from runner.data.sampling import sample
from runner.data.text import row_key
from runner.plugins import Checkpoint, Task
from runner.runtime.predictor import PredictorOptions
from runner.tasks.windowed.model import WindowedModel
from runner.tasks.windowed.predictor import WindowedPredictor
from runner.tasks.windowed.windows import ROWS_AT_ONCE, Covered


class Windowed(Task):
    """A scored unit is a sentence or a question, which a model takes as one window or several."""

    predictor_class: ClassVar[type[WindowedPredictor]]
    precedence = -1  # a package's own task for such checkpoints goes first
    architecture: ClassVar[str]  # how the names of its classes in transformers end
    usual_training_units: ClassVar[int | None] = None  # where no fine-tune needs them all
    unlabelled_units: Sequence[Any] = ()
    _needs_new_head: bool  # of the baseline

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        return checkpoint.has_architecture(cls.architecture)

    @classmethod
    def takes_checkpoint(cls, checkpoint: Checkpoint) -> bool:
        return cls.recognises(checkpoint) or heads.can_classify_text(checkpoint)

    @classmethod
    def default_student(cls, baseline: Checkpoint) -> str | None:
        return students.with_same_tokens(baseline)

    def __init__(self, config: Config, baseline: Checkpoint, reporter: Reporter) -> None:
        self.config, self.reporter, self._baseline = config, reporter, baseline
        train, evaluation = self._read(self._find_head(baseline))
        self.held_out = {unit.identity for unit in evaluation}
        fine_tunes = self._needs_new_head or config.finetune.enabled is True
        most = config.data.max_train or (None if fine_tunes else self.usual_training_units)
        self.train_units = sample(train, most, config.seed)
        if len(self.train_units) < len(train) and not config.data.max_train:
            reporter.note(f"{most:,} of the training {self.unit_name} are used (data.max_train).")
        self.eval_units = sample(evaluation, config.data.max_eval, config.seed)

    @abstractmethod
    def _find_head(self, checkpoint: Checkpoint) -> list[str] | None:
        """Returns the names of the outputs of the checkpoint's head, if it is this task's."""

    @abstractmethod
    def _read(self, head: list[str] | None) -> tuple[Sequence[Any], Sequence[Any]]:
        """Returns the training and the evaluation units. Sets `labels` and `_needs_new_head`."""

    @abstractmethod
    def window_labels(self, unit: Any, covered: Covered, predictor: Any) -> list[Any]:
        """Returns the label of each of the unit's windows."""

    @abstractmethod
    def transfer_units(self, units: Sequence[Any], per_row: int) -> list[Any]:
        """Returns more units for a teacher to label, made from these training units."""

    @abstractmethod
    def texts_of(self, unit: Any) -> tuple[str, ...]:
        """Returns what a user would give the tokenizer."""

    @abstractmethod
    def load_network(
        self, checkpoint: Checkpoint, config_changes: dict[str, Any], head_order: list[int] | None
    ) -> Any:
        """Loads the encoder with its own head, or with a new one if `head_order` is None."""

    def _announce_new_head(self) -> None:
        checkpoint = self._baseline
        kind = next(iter(checkpoint.config.get("architectures") or ()), "")
        if "For" in kind and not kind.endswith(("ForMaskedLM", "ForPreTraining")):
            self.reporter.warn(
                f"The head of {checkpoint.name}, a {kind}, does not fit this task and data. It is "
                "thrown away, and a new one is trained.",
                "head_replaced",
            )
        else:
            self.reporter.note("The checkpoint has no head to keep, so it gets a new one.")

    def row_keys(self, *, with_evaluation: bool = False) -> set[int]:
        identities = {unit.identity for unit in [*self.train_units, *self.unlabelled_units]}
        if with_evaluation:
            identities |= self.held_out
        return set(map(row_key, identities))

    def leave_out(self, keys: Set[int]) -> bool:
        units = [unit for unit in self.eval_units if row_key(unit.identity) not in keys]
        self.eval_units = units or self.eval_units
        return bool(units)

    def _open_predictor(self, checkpoint: Checkpoint, **changes: Any) -> WindowedPredictor:
        options = PredictorOptions.of(self.config, labels=self.labels, **changes)
        return self.predictor_class(checkpoint, options)

    @cached_property
    def _baseline_predictor(self) -> WindowedPredictor:
        return self._open_predictor(self._baseline)

    def open_model(self, checkpoint: Checkpoint) -> WindowedModel:
        window = self._baseline_predictor.max_length
        if checkpoint is self._baseline:
            order = None if self._needs_new_head else list(range(len(self.labels)))
            model = WindowedModel(self, checkpoint, self._baseline_predictor, order)
            if long := sum(len(covered.windows) > 1 for covered in model.covered):
                self.reporter.note(
                    f"{long} evaluation {self.unit_name} do not fit {window} tokens "
                    "(data.max_length), and are covered by overlapping windows."
                )
            return model
        order = match_head(self.labels, self._find_head(checkpoint))
        # A torch network gets the task's order of tags as it is loaded, and a graph cannot.
        graph_order = order if checkpoint.ir_folder else None
        predictor = self._open_predictor(
            checkpoint, lengths={"data.max_length": window}, output_order=graph_order
        )
        self._require_the_baselines_tokens(predictor)
        return WindowedModel(self, checkpoint, predictor, order)

    def _require_the_baselines_tokens(self, other: WindowedPredictor) -> None:
        baseline = self._baseline_predictor
        units = [*self.eval_units, *self.train_units, *self.unlabelled_units]

        def tokens(predictor: WindowedPredictor, some: Sequence[Any]) -> list[list[int]]:
            return [example.features["input_ids"] for example in predictor.encode(some)]

        is_same = baseline.tokenizer.get_vocab() == other.tokenizer.get_vocab() and all(
            tokens(baseline, some) == tokens(other, some) for some in chunks(units, ROWS_AT_ONCE)
        )
        if not is_same:
            raise UserError(
                f"{other.checkpoint.name} splits text into other tokens than "
                f"{self._baseline.name}, and this task compares models token by token. Give one "
                "with the same tokenizer."
            )
