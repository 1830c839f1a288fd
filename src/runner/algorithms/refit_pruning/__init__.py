"""Cuts heads and neurons, and refits what remains by least squares. It needs no training."""

from typing import Any

from runner import scopes as scopes
from runner.algorithms.refit_pruning.settings import RefitSettings
from runner.config import Config as Config
from runner.config import Fraction as Fraction
from runner.core import digests as digests
from runner.models.families import FAMILIES as FAMILIES
from runner.plugins import Algorithm as Algorithm
from runner.plugins import Preview
from runner.pruning.algorithm import GoalSettings as GoalSettings
from runner.pruning.algorithm import Pruning
from runner.scopes import Scopes as Scopes


class RefitPruning(Pruning):
    Settings = RefitSettings
    settings: RefitSettings
    takes_steps = False
    excludes = ("movement_sparsity",)

    def inspect(self, preview: Preview) -> None:
        from runner.algorithms.refit_pruning.pruner import find_sublayers

        if patterns := self.settings.ignored_scopes:
            preview.check_scopes("algorithm.refit_pruning.ignored_scopes", patterns)
            find_sublayers(preview.network(), patterns, preview.operations)

    def hooks(self) -> Any:
        from runner.algorithms.refit_pruning.pruner import RefitPruner

        return RefitPruner(self.settings)
