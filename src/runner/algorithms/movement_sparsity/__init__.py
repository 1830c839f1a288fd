"""Removes the weights that training shows to matter least."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar

from runner.algorithms.movement_sparsity.settings import MovementSettings
from runner.config import Config
from runner.core.errors import UserError
from runner.plugins import Preview, Task
from runner.pruning.algorithm import Pruning

if TYPE_CHECKING:
    from runner.training.hooks import Hooks

LEARNING_RATE_ON_LABELS = 6e-5  # with no teacher to hold it, the network drifts at the usual rate
PENALTY_KEYS = (
    "importance_regularization_factor",
    "init_importance_threshold",
    "final_importance_threshold",
)


class MovementSparsity(Pruning):
    Settings = MovementSettings
    settings: MovementSettings
    _has_teacher = False
    defaults_from: ClassVar = {"target_sparsity": "model.sparsity"}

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
        for key in PENALTY_KEYS if settings.control == "target" else ():
            if getattr(settings, key) != MovementSettings.model_fields[key].default:
                raise UserError(f"{key} has no effect on a target. Add algorithm.control=penalty.")
        super().check(config)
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

    def configure_for_task(self, config: Config, task: type[Task]) -> None:
        self._has_teacher = "distillation" in config.algorithm

    def learning_rate(self, listed: Collection[str]) -> float | None:
        is_on_labels = self.settings.scores_whole_units and "distillation" not in listed
        return LEARNING_RATE_ON_LABELS if is_on_labels else None

    def inspect(self, preview: Preview) -> None:
        from runner.algorithms.movement_sparsity.targets import check_targets

        super().inspect(preview)
        if self.settings.control == "penalty":
            preview.reporter.note("The penalty decides the sparsity: target_sparsity is not used.")
        if self.settings.names_scopes:
            check_targets(self.settings, preview)

    def optimize_ir(self, ir: Any) -> bool:
        return self.settings.enable_structured_masking and super().optimize_ir(ir)

    def hooks(self) -> "Hooks":
        from runner.algorithms.movement_sparsity.maskers import PenaltyMasker, TargetMasker
        from runner.algorithms.movement_sparsity.pruner import Pruner

        if self.settings.scores_whole_units:
            return Pruner(self.settings, has_teacher=self._has_teacher)
        masker = PenaltyMasker if self.settings.control == "penalty" else TargetMasker
        return masker(self.settings)
