"""The steps over which sparsity rises."""

import math
from dataclasses import dataclass

from runner.algorithms.movement_sparsity import MovementSettings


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
        """From 0 as it begins to 1 at its end."""
        progress = min(max((steps_done - self.first) / (self.end - self.first), 0), 1)
        return float(1 - (1 - progress) ** self.power)


def epochs_needed(settings: MovementSettings) -> int:
    """The warm-up, and one more in which to recover."""
    return math.ceil(settings.warmup_end_epoch or settings.warmup_start_epoch + 1) + 1
