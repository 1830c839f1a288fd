"""The settings of movement sparsity, and the warm-up over which sparsity rises."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from runner.plugins import Settings
from runner.pruning.algorithm import GoalSettings
from runner.scopes import Scopes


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
    validate_scopes: bool = True  # false: an ignored scope that matches nothing only warns
    lenient_ignored_scopes: bool = False  # true: one of `ignored_scopes` only warns in any case

    @property
    def names_scopes(self) -> bool:
        named = self.ignored_scopes or self.sparse_structure_by_scopes
        return bool(named) or self.target_scopes is not None

    @property
    def scores_whole_units(self) -> bool:
        return self.control == "target" and self.enable_structured_masking


@dataclass(frozen=True)
class Warmup:
    first: int
    end: int  # the first step after it
    power: float

    @classmethod
    def of(cls, settings: MovementSettings, steps_per_epoch: int, total_steps: int) -> "Warmup":
        first = int(settings.warmup_start_epoch * steps_per_epoch)
        epoch = settings.warmup_end_epoch
        end = epoch * steps_per_epoch if epoch else (first + total_steps) / 2
        return cls(first, max(round(end), first + 1), settings.power)

    def ramp(self, steps_done: int) -> float:
        """Returns a share that rises from 0 as the warm-up begins to 1 at its end."""
        progress = min(max((steps_done - self.first) / (self.end - self.first), 0), 1)
        return float(1 - (1 - progress) ** self.power)


def epochs_needed(settings: MovementSettings) -> int:
    """Returns the warm-up's epochs, and one more in which to recover."""
    return math.ceil(settings.warmup_end_epoch or settings.warmup_start_epoch + 1) + 1
