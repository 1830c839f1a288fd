"""The settings that say how far to prune."""

from typing import Annotated, Literal

from pydantic import Field

from runner.config import Config, Fraction, Settings
from runner.core.errors import UnsupportedError


class GoalSettings(Settings):
    target_sparsity: Fraction = 0.65  # of the targeted layers' weights
    target_speedup: Annotated[float, Field(gt=1)] | None = None  # takes target_sparsity's place
    # unpruned: the same job without its pruning, so in int8 if it quantizes.
    speedup_against: Literal["baseline", "unpruned"] = "baseline"
    min_sparsity: Fraction = 0  # with target_speedup, whose cut depends on the CPU

    def check_runtime(self, config: Config) -> None:
        if self.target_speedup and config.runtime.engine != "openvino":
            raise UnsupportedError(
                "target_speedup is measured on OpenVINO. Leave runtime.engine unset, or set "
                "target_sparsity instead."
            )
