"""The settings and the behaviour that `quantization` and `qat` share."""

from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from runner.config import Config, Settings
from runner.core import hardware
from runner.plugins import Algorithm, Task
from runner.scopes import ATTENTION, STAYS_FLOAT, TYPE, Scopes

Switch = bool | Literal["auto"]


@dataclass(frozen=True)
class Switches:
    overflow_fix: bool
    linear_as_convolution: bool
    float_attention: bool


def _settled(switch: Switch, automatic: bool) -> bool:
    return automatic if switch == "auto" else bool(switch)


class QuantizationSettings(Settings):
    # mixed: asymmetric activations. performance: symmetric. Weights are symmetric in both.
    preset: Literal["mixed", "performance"] = "mixed"
    range_estimator: Literal["minmax", "mean_minmax", "percentile"] = "mean_minmax"
    min_percentile: Annotated[float, Field(ge=0, lt=50)] = 0.01
    max_percentile: Annotated[float, Field(gt=50, le=100)] = 99.99
    smooth_quant: bool = True  # moves a transformer's activation outliers into its weights
    bias_correction: bool = True
    # These three suit an x86 CPU without VNNI, and `auto` follows export.cpu.
    overflow_fix: Switch = "auto"  # 7-bit weights, whose sums cannot saturate
    linear_as_convolution: Switch = "auto"  # reaches a faster int8 kernel
    float_attention: Switch = "auto"  # keeps attention's own products in one fused float kernel
    ignored_scopes: Scopes = []

    _is_for_any_cpu: bool = True

    def for_cpu(self, cpu: str) -> Self:
        settings = self.model_copy()
        settings._is_for_any_cpu = cpu == "any"
        return settings

    @property
    def is_for_any_cpu(self) -> bool:
        return self._is_for_any_cpu

    def float_scopes(self) -> list[str]:
        attention = [TYPE + ATTENTION] if self.switches().float_attention else []
        return [*self.ignored_scopes, *attention, TYPE + STAYS_FLOAT]

    def switches(self) -> Switches:
        # Whoever turns the fix off deploys on a CPU that needs none of the three.
        may_lack_vnni = self.overflow_fix is not False and (
            self.is_for_any_cpu or hardware.cpu_is_x86_without_vnni()
        )
        may_have_amx = self.is_for_any_cpu
        return Switches(
            overflow_fix=_settled(self.overflow_fix, may_lack_vnni),
            linear_as_convolution=_settled(
                self.linear_as_convolution, may_lack_vnni and not may_have_amx
            ),
            float_attention=_settled(self.float_attention, may_lack_vnni),
        )

    def quantize(
        self, model: Any, batches: Any, ignored: list[str], *, is_transformer: bool, fix: Any
    ) -> Any:
        """Has NNCF place and calibrate quantizers. `fix` is True, False or "first_layer"."""
        import nncf
        import torch
        from nncf.quantization.range_estimator import RangeEstimatorParametersSet as Estimators

        from runner.networks.nncf_internals import use_plain_kernels

        # NNCF's own default is the mean, but for a range of one channel, which a mean would clip.
        estimator = None
        if self.range_estimator == "minmax":
            estimator = Estimators.MINMAX
        elif self.range_estimator == "percentile":
            estimator = deepcopy(Estimators.MEAN_QUANTILE)
            estimator.min.quantile_outlier_prob = self.min_percentile / 100
            estimator.max.quantile_outlier_prob = 1 - self.max_percentile / 100
        fixes: dict[Any, Any] = {True: nncf.OverflowFix.ENABLE, False: nncf.OverflowFix.DISABLE}
        parameters = nncf.AdvancedQuantizationParameters(
            overflow_fix=fixes.get(fix, nncf.OverflowFix.FIRST_LAYER),
            activations_range_estimator_params=estimator,
            disable_bias_correction=not self.bias_correction,
        )
        if not self.smooth_quant:
            parameters.smooth_quant_alphas = nncf.AdvancedSmoothQuantParameters(matmul=-1)
        use_plain_kernels()
        with torch.no_grad():
            return nncf.quantize(
                model,
                nncf.Dataset(batches),
                preset=nncf.QuantizationPreset(self.preset),
                subset_size=len(batches),
                model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
                # Not validated, since NNCF folds some nodes away before it looks.
                ignored_scope=nncf.IgnoredScope(names=ignored, validate=False),
                advanced_parameters=parameters,
            )


class Int8Algorithm(Algorithm):
    needs_calibration = True
    rounds_activations = True
    takes_generative = False

    def configure_for_task(self, config: Config, task: type[Task]) -> None:
        self.settings = self.settings.for_cpu(config.export.cpu)

    def digest(self) -> Any:
        return [asdict(self.settings.switches()), self.settings.is_for_any_cpu]

    def optimize_ir(self, ir: Any) -> bool:
        from runner.quantization.convolutions import linears_to_convolutions

        return self.settings.switches().linear_as_convolution and linears_to_convolutions(ir) > 0
