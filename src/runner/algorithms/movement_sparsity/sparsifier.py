"""What the three ways of scoring share: their layers, their warm-up and their report."""

from runner.algorithms.movement_sparsity.settings import MovementSettings, Warmup, epochs_needed
from runner.algorithms.movement_sparsity.targets import find_targets
from runner.networks.masks import masks_of
from runner.networks.operations import list_operations
from runner.pruning.goal import WHOLE_UNITS, unit_counts, warn_if_missed
from runner.records.facts import Facts
from runner.records.result import Metrics
from runner.training.hooks import Hooks, Training

SCORE_DECAY = 0.98
LITTLE_SPARSITY = 0.05


class Sparsifier(Hooks):
    def __init__(self, settings: MovementSettings) -> None:
        self._settings = settings

    def prepare(self, training: Training) -> None:
        training.min_epochs = max(training.min_epochs, epochs_needed(self._settings))

    def start(self, training: Training) -> None:
        network, settings = training.network, self._settings
        self._targets = find_targets(
            settings, network, lambda: list_operations(network, training.predictor)
        )
        self._warmup = Warmup.of(settings, training.steps_per_epoch, training.total_steps)
        training.quantizers_from_step = max(training.quantizers_from_step, self._warmup.end)
        training.reporter.facts(Facts(structured_sparsity=settings.enable_structured_masking))

    def finish(self, training: Training) -> Metrics:
        settings, sparsity = self._settings, masked_share(training)
        if settings.control == "target":
            coarse = "the tiles are too coarse, or too many have equal scores"
            why = WHOLE_UNITS if settings.enable_structured_masking else coarse
            warn_if_missed(settings, sparsity, training.reporter, why)
        elif sparsity < LITTLE_SPARSITY:
            training.reporter.warn(
                f"The penalty removed only {sparsity:.1%} of the weights. Raise "
                "importance_regularization_factor, lengthen the warm-up, or set a target with "
                "control=target.",
                "sparsity_missed",
            )
        if not settings.enable_structured_masking:
            return {"sparsity": sparsity}
        return {"sparsity": sparsity} | unit_counts(self._targets.sublayers)


def masked_share(training: Training) -> float:
    """Returns the share of the targeted weights that the frozen masks remove."""
    masks = [mask for name, mask in masks_of(training.network).items() if name.endswith(".weight")]
    total = sum(mask.numel() for mask in masks)
    return 1 - sum(int(mask.count_nonzero()) for mask in masks) / total
