"""Removes the weights that training shows to matter least."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from runner.config import Config, Settings
from runner.core import digests as digests
from runner.core.errors import UserError
from runner.models.families import FAMILIES
from runner.plugins import Algorithm, Preview, Task
from runner.pruning.settings import GoalSettings
from runner.scopes import Scopes

if TYPE_CHECKING:
    from runner.training.hooks import Hooks


class StructureRule(Settings):
    """The tile that one score covers, in the layers under `target_scopes`."""

    mode: Literal["fine", "block", "per_dim"]
    target_scopes: Scopes
    sparse_factors: tuple[PositiveInt, PositiveInt] | None = None  # block: rows, columns
    axis: Literal[0, 1] | None = None  # per_dim: 0 is a row, and 1 a column

    @model_validator(mode="after")
    def _suits_its_mode(self) -> Self:
        if self.mode == "fine" and self.sparse_factors == (1, 1) and self.axis is None:
            return self
        for key, mode in (("sparse_factors", "block"), ("axis", "per_dim")):
            if (getattr(self, key) is None) == (self.mode == mode):
                raise ValueError(f"mode {mode} needs {key}, and no other mode takes it")
        return self


class MovementSettings(GoalSettings):
    control: Literal["target", "penalty"] = "target"
    enable_structured_masking: bool = True  # whole heads and neurons, cut out of the tensors
    warmup_start_epoch: NonNegativeFloat = 0
    warmup_end_epoch: PositiveFloat | None = None  # None: half way from the start to the last step
    power: PositiveFloat = 3  # the higher, the more goes early

    # control=target. What is kept of weight x gradient: its running magnitude, or its signed sum.
    scoring: Literal["magnitude", "signed"] = "magnitude"

    # control=penalty
    importance_regularization_factor: NonNegativeFloat = 0.05
    init_importance_threshold: float | None = None  # None: the score that masks 0.1%
    final_importance_threshold: float = 0

    # None: tiles that suit heads and neurons if masking is structured, and else single weights.
    sparse_structure_by_scopes: list[StructureRule] | None = None
    target_scopes: Scopes | None = None  # None: the linear layers of the encoder's blocks
    ignored_scopes: Scopes = []  # noqa: RUF012 (pydantic copies it)
    validate_scopes: bool = True  # false: an ignored scope that matches nothing only warns
    lenient_ignored_scopes: bool = False  # true: one of `ignored_scopes` only warns in any case

    @property
    def names_scopes(self) -> bool:
        named = self.ignored_scopes or self.sparse_structure_by_scopes
        return bool(named) or self.target_scopes is not None

    @property
    def scores_whole_units(self) -> bool:
        return self.control == "target" and self.enable_structured_masking


LEARNING_RATE_ON_LABELS = 6e-5  # with no teacher to hold it, the network drifts at the usual rate
PENALTY_KEYS = (
    "importance_regularization_factor",
    "init_importance_threshold",
    "final_importance_threshold",
)


class MovementSparsity(Algorithm):
    Settings = MovementSettings
    settings: MovementSettings
    trains = True
    model_types = tuple(FAMILIES)
    _has_teacher = False

    def check(self, config: Config) -> None:
        settings = self.settings
        start, end = settings.warmup_start_epoch, settings.warmup_end_epoch
        if end is not None and end <= start:
            raise UserError(f"warmup_end_epoch ({end}) must be after warmup_start_epoch ({start}).")
        epochs = config.train.epochs
        if epochs != "auto" and (start >= epochs or (end or 0) > epochs):
            raise UserError(
                f"The sparsity warm-up does not end within train.epochs ({epochs}), so the target "
                "would be missed. Raise train.epochs, or move the warm-up's epochs forward."
            )
        if settings.control == "target":
            for key in PENALTY_KEYS:
                if getattr(settings, key) != MovementSettings.model_fields[key].default:
                    raise UserError(
                        f"{key} has no effect on a target. Add algorithm.control=penalty."
                    )
        settings.check_runtime(config)
        if settings.target_speedup and not settings.scores_whole_units:
            raise UserError(
                "target_speedup cuts whole heads and neurons, so it needs control=target and "
                "enable_structured_masking=true."
            )
        if settings.scores_whole_units and settings.sparse_structure_by_scopes:
            raise UserError(
                "With a target, whole heads and neurons are scored, so sparse_structure_by_scopes "
                "has no effect. Add algorithm.control=penalty or "
                "algorithm.enable_structured_masking=false."
            )

    def settle(self, config: Config, task: type[Task]) -> None:
        self._has_teacher = "distillation" in config.algorithm

    def learning_rate(self, listed: Collection[str]) -> float | None:
        is_on_labels = self.settings.scores_whole_units and "distillation" not in listed
        return LEARNING_RATE_ON_LABELS if is_on_labels else None

    def inspect(self, preview: Preview) -> None:
        from runner.algorithms.movement_sparsity.targets import check_targets

        if self.settings.control == "penalty":
            preview.reporter.note("The penalty decides the sparsity: target_sparsity is not used.")
        if self.settings.names_scopes:
            check_targets(self.settings, preview)

    def needs_latencies(self) -> bool:
        return self.settings.target_speedup is not None

    def lower(self, ir: Any) -> bool:
        from runner.pruning.class_token import keep_only_the_class_token

        return self.settings.enable_structured_masking and keep_only_the_class_token(ir)

    def hooks(self) -> Hooks:
        from runner.algorithms.movement_sparsity.maskers import PenaltyMasker, TargetMasker
        from runner.algorithms.movement_sparsity.pruner import Pruner

        if self.settings.scores_whole_units:
            return Pruner(self.settings, has_teacher=self._has_teacher)
        masker = PenaltyMasker if self.settings.control == "penalty" else TargetMasker
        return masker(self.settings)
