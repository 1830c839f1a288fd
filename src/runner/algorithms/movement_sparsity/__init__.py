"""Removes the heads and neurons that training shows to matter least."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import NonNegativeFloat, PositiveFloat

from runner.config import Config, Fraction
from runner.errors import UserError
from runner.models.families import FAMILIES
from runner.plugins import Algorithm, Settings

if TYPE_CHECKING:
    from runner.training.hooks import Hooks


class MovementSettings(Settings):
    control: Literal["target"] = "target"
    target_sparsity: Fraction = 0.83  # of the encoder's linear weights
    # What is kept of weight x gradient: its running magnitude, or its signed sum.
    scoring: Literal["magnitude", "signed"] = "magnitude"
    warmup_start_epoch: NonNegativeFloat = 0
    warmup_end_epoch: PositiveFloat | None = None  # None: half way from the start to the last step
    power: PositiveFloat = 3  # the higher, the more is cut early


class MovementSparsity(Algorithm):
    Settings = MovementSettings
    settings: MovementSettings
    trains = True
    model_types = tuple(FAMILIES)

    def check(self, config: Config) -> None:
        start, end = self.settings.warmup_start_epoch, self.settings.warmup_end_epoch
        if end is not None and end <= start:
            raise UserError(f"warmup_end_epoch ({end}) must be after warmup_start_epoch ({start}).")
        epochs = config.train.epochs
        if epochs == "auto":
            if start or end:
                raise UserError("A warm-up given in epochs needs train.epochs to be set too.")
        elif start >= epochs or (end or 0) > epochs:
            raise UserError(
                f"The sparsity warm-up does not end within train.epochs ({epochs}), so the target "
                "would be missed. Raise train.epochs, or move the warm-up's epochs forward."
            )

    def hooks(self) -> Hooks:
        from runner.algorithms.movement_sparsity.pruner import Pruner

        return Pruner(self.settings)
