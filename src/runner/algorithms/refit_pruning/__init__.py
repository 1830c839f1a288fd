"""Cuts heads and neurons, and refits what remains by least squares. It needs no training."""

from typing import TYPE_CHECKING

from runner.algorithms.refit_pruning.settings import RefitSettings
from runner.plugins import Pace, Preview
from runner.pruning.algorithm import Pruning

if TYPE_CHECKING:
    from runner.training.hooks import Hooks


class RefitPruning(Pruning):
    Settings = RefitSettings
    settings: RefitSettings
    takes_steps = False
    can_continue = True
    excludes = ("movement_sparsity",)

    def inspect(self, preview: Preview) -> None:
        from runner.algorithms.refit_pruning.pruner import find_sublayers

        super().inspect(preview)
        if patterns := self.settings.ignored_scopes:
            preview.check_scopes("algorithm.refit_pruning.ignored_scopes", patterns)
            find_sublayers(preview.network(), patterns, preview.operations)

    def seconds(self, pace: Pace) -> float:
        rows = min(self.settings.refit_samples, pace.training_rows)
        return 6 * rows * pace.row_seconds + 0.3 * pace.million_weights

    def hooks(self) -> "Hooks":
        from runner.algorithms.refit_pruning.pruner import RefitPruner

        return RefitPruner(self.settings)
