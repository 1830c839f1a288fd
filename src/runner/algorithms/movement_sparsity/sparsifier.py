"""What the three ways of scoring share: their layers, their warm-up and their report."""

from runner.algorithms.movement_sparsity import MovementSettings
from runner.algorithms.movement_sparsity.targets import find_targets
from runner.algorithms.movement_sparsity.warmup import Warmup, epochs_needed
from runner.core.result import Metrics
from runner.models.masks import masks_of
from runner.models.operations import list_operations
from runner.pruning.report import unit_counts
from runner.training.hooks import Hooks, Training

SCORE_DECAY = 0.98
TARGET_TOLERANCE = 0.01
LITTLE_SPARSITY = 0.05


class Sparsifier(Hooks):
    def __init__(self, settings: MovementSettings) -> None:
        self._settings = settings

    def prepare(self, training: Training) -> None:
        training.min_epochs = max(training.min_epochs, epochs_needed(self._settings))

    def start(self, training: Training) -> None:
        network, settings = training.network, self._settings
        self._targets = find_targets(
            settings, network, lambda: list_operations(network, training.task)
        )
        self._warmup = Warmup.of(settings, training.steps_per_epoch, training.total_steps)
        training.settled_step = max(training.settled_step, self._warmup.end)
        training.reporter.environment(structured_sparsity=settings.enable_structured_masking)

    def finish(self, training: Training) -> Metrics:
        settings, sparsity = self._settings, masked_share(training)
        if settings.control == "penalty":
            if sparsity < LITTLE_SPARSITY:
                training.reporter.warn(
                    f"The penalty removed only {sparsity:.1%} of the weights. Raise "
                    "importance_regularization_factor, lengthen the warm-up, or set a target "
                    "with control=target."
                )
        elif (
            not settings.target_speedup
            and abs(sparsity - settings.target_sparsity) > TARGET_TOLERANCE
        ):
            reason = (
                "whole units cannot come closer while one attention head stays"
                if settings.enable_structured_masking
                else "the tiles are too coarse, or too many have equal scores"
            )
            training.reporter.warn(
                f"Sparsity is {sparsity:.1%}, not {settings.target_sparsity:.1%}: {reason}."
            )
        if not settings.enable_structured_masking:
            return {"sparsity": sparsity}
        return {"sparsity": sparsity} | unit_counts(self._targets.sublayers)


def masked_share(training: Training) -> float:
    """Once the warm-up is over."""
    masks = [mask for name, mask in masks_of(training.network).items() if name.endswith(".weight")]
    total = sum(mask.numel() for mask in masks)
    return 1 - sum(int(mask.count_nonzero()) for mask in masks) / total
