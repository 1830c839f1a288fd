"""Stores weights in fewer bits with NNCF. Activations stay float."""

from typing import Any, Literal

from runner import scopes
from runner.plugins import Algorithm, Compression, Inputs, Preview, Settings
from runner.scopes import Scopes


class WeightCompressionSettings(Settings):
    mode: Literal["int8_asym", "int8_sym"] = "int8_asym"
    ignored_scopes: Scopes = []  # noqa: RUF012 (pydantic copies it)


class WeightCompression(Algorithm):
    Settings = WeightCompressionSettings
    settings: WeightCompressionSettings
    excludes = ("qat", "quantization")

    def inspect(self, preview: Preview) -> None:
        if patterns := self.settings.ignored_scopes:
            setting = "algorithm.weight_compression.ignored_scopes"
            scopes.require_matches(setting, patterns, preview.operations())

    def apply(self, model: Any, compression: Compression) -> Any:
        import nncf

        patterns, is_torch = self.settings.ignored_scopes, compression.backend == "torch"
        ignored = scopes.under(patterns, compression.operations()) if patterns else []
        left_float = []
        if compression.backend == "onnx" and any(n.op_type == "Conv" for n in model.graph.node):
            left_float = ["Conv"]
            compression.reporter.warn(
                "Convolutions stay float, since NNCF writes their compressed weights as invalid "
                "ONNX. To compress them too, say backend=openvino."
            )
        names = compression.node_names(model, ignored)
        compressed = nncf.compress_weights(
            model,
            mode=nncf.CompressWeightsMode(self.settings.mode),
            # NNCF traces a torch network with it, and refuses one for the other forms.
            dataset=nncf.Dataset([_as_torch(model, compression.example)]) if is_torch else None,
            ignored_scope=nncf.IgnoredScope(names=names, types=left_float, validate=False),
        )
        # torch would multiply by the scales in f16, and round where the runtime does not.
        return compressed.float() if compression.backend in ("torch", "fx") else compressed


def _as_torch(network: Any, inputs: Inputs) -> Any:
    from runner.models.networks import arguments, device_of, to_device

    return arguments(network, to_device(inputs, device_of(network)))
