"""Cuts heads and neurons, and refits what remains by least squares. It needs no training."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PositiveInt

from runner import scopes
from runner.config import Config, Fraction
from runner.core import digests as digests
from runner.models.families import FAMILIES
from runner.plugins import Algorithm, Preview
from runner.pruning.settings import GoalSettings
from runner.scopes import Scopes

if TYPE_CHECKING:
    from runner.training.hooks import Hooks


class RefitSettings(GoalSettings):
    target_sparsity: Fraction = 0.3
    refit_samples: PositiveInt = 512  # training rows, drawn anew for each cut
    ignored_scopes: Scopes = []  # noqa: RUF012 (pydantic copies it)
    # These three hold where another algorithm trains. Without one, there is a single cut.
    cuts: Annotated[int, Field(ge=2)] = 6
    first_cut: Annotated[float, Field(gt=0, le=1)] = 0.7  # its share of the way, before any step
    cutting_share: Annotated[float, Field(gt=0, lt=1)] = 0.3  # of the steps, up to the last cut


class RefitPruning(Algorithm):
    Settings = RefitSettings
    settings: RefitSettings
    trains = True
    takes_steps = False
    excludes = ("movement_sparsity",)
    model_types = tuple(FAMILIES)

    def check(self, config: Config) -> None:
        self.settings.check_runtime(config)

    def inspect(self, preview: Preview) -> None:
        from runner.algorithms.refit_pruning.cutter import find_sublayers

        if patterns := self.settings.ignored_scopes:
            setting = "algorithm.refit_pruning.ignored_scopes"
            scopes.require_matches(setting, patterns, preview.operations())
            find_sublayers(preview.network(), patterns, preview.operations)

    def needs_latencies(self) -> bool:
        return self.settings.target_speedup is not None

    def lower(self, ir: Any) -> bool:
        from runner.pruning.class_token import keep_only_the_class_token

        return keep_only_the_class_token(ir)

    def hooks(self) -> Hooks:
        from runner.algorithms.refit_pruning.cutter import Cutter

        return Cutter(self.settings)
