"""Stores weights in fewer bits with NNCF. Activations stay float."""

from typing import Any, Literal

from runner import scopes
from runner.plugins import Algorithm, Compression, Preview, Settings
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

        patterns = self.settings.ignored_scopes
        ignored = scopes.under(patterns, compression.operations()) if patterns else []
        return nncf.compress_weights(
            model,
            mode=nncf.CompressWeightsMode(self.settings.mode),
            # NNCF traces a torch network with it, and refuses one for the other forms.
            dataset=nncf.Dataset([compression.example]) if compression.backend == "torch" else None,
            ignored_scope=nncf.IgnoredScope(
                names=compression.node_names(model, ignored), validate=False
            ),
        )
