"""Post-training int8 quantization with NNCF."""

from dataclasses import asdict
from typing import Any

from runner.algorithms.quantization.settings import QuantizationSettings
from runner.plugins import Algorithm, Compression


class Quantization(Algorithm):
    Settings = QuantizationSettings
    settings: QuantizationSettings
    needs_calibration = True
    backends = ("openvino",)

    def apply(self, model: Any, compression: Compression) -> Any:
        import nncf

        from runner.algorithms.quantization.convolutions import linears_to_convolutions

        settings, switches = self.settings, self.settings.switches()
        compression.reporter.environment(**asdict(switches))
        left_float = ["ScaledDotProductAttention"] if switches.float_attention else []
        quantized = nncf.quantize(
            model,
            nncf.Dataset(compression.calibration),
            preset=nncf.QuantizationPreset(settings.preset),
            subset_size=len(compression.calibration),
            model_type=nncf.ModelType.TRANSFORMER if compression.is_transformer else None,
            ignored_scope=nncf.IgnoredScope(types=left_float, validate=False),
            advanced_parameters=settings.nncf_parameters(overflow_fix=switches.overflow_fix),
        )
        if switches.linear_as_convolution:
            linears_to_convolutions(quantized)
        return quantized
