"""The settings and the behaviour that the pruning algorithms share."""

from typing import Annotated, Any, Literal

from pydantic import Field

from runner.config import Config, Fraction, Settings
from runner.core.errors import UnsupportedError, UserError
from runner.plugins import Algorithm, Preview
from runner.plugins.algorithm import search_advice
from runner.records.result import Result
from runner.scopes import Scopes


class GoalSettings(Settings):
    target_sparsity: Fraction = 0.65  # of the targeted layers' weights
    target_speedup: Annotated[float, Field(gt=1)] | None = None  # takes target_sparsity's place
    # unpruned: the same job without its pruning, so in int8 if it quantizes.
    speedup_against: Literal["baseline", "unpruned"] = "baseline"
    # These two bound the cut for a target_speedup, which depends on the CPU.
    min_sparsity: Fraction = 0
    max_sparsity: Fraction | None = None
    ignored_scopes: Scopes = []


class Pruning(Algorithm):
    trains = True
    needs_family = True
    advice_precedence = 2

    def check(self, config: Config) -> None:
        least, most = self.settings.min_sparsity, self.settings.max_sparsity
        if most is not None and least > most:
            raise UserError(f"min_sparsity={least} is above max_sparsity={most}. Change one.")
        if self.settings.target_speedup and config.runtime.engine != "openvino":
            raise UnsupportedError(
                "target_speedup is measured on OpenVINO. Leave runtime.engine unset, or set "
                "target_sparsity instead."
            )

    def inspect(self, preview: Preview) -> None:
        from runner.networks.surgery import find_units

        find_units(preview.network())  # refuses a variant that its family does not describe

    def needs_latencies(self) -> bool:
        return self.settings.target_speedup is not None

    def notes(self, result: Result) -> list[str]:
        fate = "removed"
        if not result.facts.structured_sparsity:
            fate = "zero. The zeros stay in place, so expect no speed-up or smaller file from them"
        return [f"{result.metrics['sparsity']:.1%} of the prunable layers' weights are {fate}."]

    def advice(self, result: Result, config: Config, budget: float) -> str | None:
        if not (sparsity := result.metrics["sparsity"]):
            return None
        if result.metrics.get("train/steps") == 0:
            return "try algorithm=prune45_int8, which distils the model after it cuts it."
        cut = f"algorithm.target_sparsity={sparsity * 0.75:.2f}"
        if speedup := self.settings.target_speedup:
            cut = f"algorithm.target_speedup={1 + (speedup - 1) * 0.6:.2f} algorithm.min_sparsity=0"
        teacher = (
            "" if "distillation" in config.algorithm else " add distillation to the algorithms,"
        )
        return f"remove fewer weights with {cut},{teacher} or {search_advice(budget)}"

    def optimize_ir(self, ir: Any) -> bool:
        from runner.pruning.class_token import keep_only_the_class_token
        from runner.pruning.smoothed_norms import fold_scales_into_norms

        return keep_only_the_class_token(ir) | fold_scales_into_norms(ir)
