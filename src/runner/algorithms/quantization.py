"""Post-training int8 quantization with NNCF."""

from typing import Any, Literal

from runner import hardware
from runner.plugins import Algorithm, Compression, Settings


class QuantizationSettings(Settings):
    # mixed: asymmetric activations. performance: symmetric. Weights are symmetric in both.
    preset: Literal["mixed", "performance"] = "mixed"
    # Keeps weights to 7 bits. auto: where this CPU's int8 sums could saturate.
    overflow_fix: bool | Literal["auto"] = "auto"
    range_estimator: Literal["minmax", "mean_minmax", "percentile"] = "mean_minmax"
    smooth_quant: bool = True  # moves a transformer's activation outliers into its weights
    bias_correction: bool = True


class Quantization(Algorithm):
    Settings = QuantizationSettings
    settings: QuantizationSettings
    needs_calibration = True
    backends = ("openvino",)

    def apply(self, model: Any, compression: Compression) -> Any:
        import nncf
        from nncf.quantization.range_estimator import RangeEstimatorParametersSet as Estimators

        settings = self.settings
        overflow_fix = settings.overflow_fix
        if overflow_fix == "auto":
            overflow_fix = hardware.cpu_int8_can_overflow()
        compression.reporter.environment(overflow_fix=overflow_fix)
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
        return nncf.quantize(
            model,
            nncf.Dataset(compression.calibration),
            preset=nncf.QuantizationPreset(settings.preset),
            subset_size=len(compression.calibration),
            model_type=nncf.ModelType.TRANSFORMER if compression.is_transformer else None,
            advanced_parameters=advanced,
        )
