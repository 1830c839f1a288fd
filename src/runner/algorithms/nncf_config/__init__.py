"""Runs an NNCF 2.x config file as the native algorithms that it describes."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from runner.algorithms.nncf_config.translation import Translation, translate
from runner.config import Settings
from runner.core.errors import UserError
from runner.plugins import Algorithm, Preview


class NNCFSettings(Settings):
    path: str | None = None


class NNCFConfig(Algorithm):
    Settings = NNCFSettings
    takes_generative = False
    settings: NNCFSettings
    paths = ("path",)

    def expand(self, listed: Collection[str]) -> dict[str, dict[str, Any]]:
        return self._translation(listed).algorithms

    def inspect(self, preview: Preview) -> None:
        chosen = preview.config.algorithm
        translation = self._translation(chosen)
        native = OmegaConf.to_yaml({"algorithm": {n: chosen[n] for n in translation.algorithms}})
        preview.reporter.note(f"{self.settings.path} became:\n{native.rstrip()}")
        for key, reason in translation.unused.items():
            preview.reporter.warn(
                f"The NNCF config's {key} is not used: {reason}.", "setting_unused"
            )

    def _translation(self, listed: Collection[str]) -> Translation:
        if not self.settings.path:
            raise UserError("nncf_config needs a file. Add algorithm.path=FILE.")
        return translate(Path(self.settings.path), with_teacher="distillation" in listed)
