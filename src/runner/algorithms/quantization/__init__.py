"""Post-training int8 quantization with NNCF."""

from typing import Any, Literal

from runner import hardware
from runner.plugins import Algorithm, Compression, Settings

Switch = bool | Literal["auto"]


class QuantizationSettings(Settings):
    # mixed: asymmetric activations. performance: symmetric. Weights are symmetric in both.
    preset: Literal["mixed", "performance"] = "mixed"
    range_estimator: Literal["minmax", "mean_minmax", "percentile"] = "mean_minmax"
    smooth_quant: bool = True  # moves a transformer's activation outliers into its weights
    bias_correction: bool = True
    # These three suit an x86 CPU without VNNI, and `auto` turns them on where this is one.
    overflow_fix: Switch = "auto"  # 7-bit weights, whose sums cannot saturate
    linear_as_convolution: Switch = "auto"  # reaches a faster int8 kernel
    float_attention: Switch = "auto"  # keeps attention's own products in one fused float kernel


class Quantization(Algorithm):
    Settings = QuantizationSettings
    settings: QuantizationSettings
    needs_calibration = True
    backends = ("openvino",)

    def apply(self, model: Any, compression: Compression) -> Any:
        import nncf
        from nncf.quantization.range_estimator import RangeEstimatorParametersSet as Estimators

        from runner.algorithms.quantization.convolutions import linears_to_convolutions

        settings = self.settings
        overflow_fix, as_convolution, float_attention = (
            hardware.cpu_is_x86_without_vnni() if switch == "auto" else switch
            for switch in (
                settings.overflow_fix,
                settings.linear_as_convolution,
                settings.float_attention,
            )
        )
        compression.reporter.environment(
            overflow_fix=overflow_fix,
            linear_as_convolution=as_convolution,
            float_attention=float_attention,
        )
        estimators = {
            "minmax": Estimators.MINMAX,
            "mean_minmax": Estimators.MEAN_MINMAX,
            "percentile": Estimators.MEAN_QUANTILE,
        }
        advanced = nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE if overflow_fix else nncf.OverflowFix.DISABLE,
            activations_range_estimator_params=estimators[settings.range_estimator],
            disable_bias_correction=not settings.bias_correction,
        )
        if not settings.smooth_quant:
            advanced.smooth_quant_alphas = nncf.AdvancedSmoothQuantParameters(matmul=-1)
        left_float = ["ScaledDotProductAttention"] if float_attention else []
        quantized = nncf.quantize(
            model,
            nncf.Dataset(compression.calibration),
            preset=nncf.QuantizationPreset(settings.preset),
            subset_size=len(compression.calibration),
            model_type=nncf.ModelType.TRANSFORMER if compression.is_transformer else None,
            ignored_scope=nncf.IgnoredScope(types=left_float, validate=False),
            advanced_parameters=advanced,
        )
        if as_convolution:
            linears_to_convolutions(quantized)
        return quantized
