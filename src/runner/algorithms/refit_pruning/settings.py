"""The settings of refit pruning."""

from typing import Annotated

from pydantic import Field, PositiveInt

from runner.config import Fraction
from runner.pruning.algorithm import GoalSettings


class RefitSettings(GoalSettings):
    target_sparsity: Fraction = 0.3
    refit_samples: PositiveInt = 512  # training rows, drawn anew for each cut
    max_blocks: PositiveInt | None = None  # whole blocks are dropped until no more are left
    # These three hold where another algorithm trains. Without one, there is a single cut.
    cuts: PositiveInt = 6
    first_cut: Annotated[float, Field(gt=0, le=1)] = 0.7  # its share of the way, before any step
    cutting_share: Annotated[float, Field(gt=0, lt=1)] = 0.3  # of the steps, up to the last cut
