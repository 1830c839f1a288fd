"""Trains the student to give the baseline's logits and hidden states."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from runner.plugins import Algorithm, Settings

if TYPE_CHECKING:
    from runner.training.hooks import Hooks


class DistillationSettings(Settings):
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.9  # the teacher's share; labels get the rest
    temperature: PositiveFloat = 2
    hidden_weight: NonNegativeFloat = 5  # 0: match logits alone
    hidden_layers: PositiveInt = 4  # evenly spaced, ending with the last
    spans_per_row: NonNegativeInt = 2  # extra rows that only the teacher labels
    max_stored_gb: NonNegativeFloat = 8  # past this the teacher runs in every step instead


class Distillation(Algorithm):
    Settings = DistillationSettings
    settings: DistillationSettings
    trains = True
    uses_unlabelled_rows = True

    def hooks(self) -> Hooks:
        from runner.algorithms.distillation.distiller import Distiller

        return Distiller(self.settings)
