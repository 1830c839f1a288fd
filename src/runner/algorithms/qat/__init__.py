"""Quantization-aware training: calibrates int8 ranges, then trains them with the weights."""

from typing import TYPE_CHECKING

from runner.algorithms.qat.settings import QatSettings
from runner.config import Config
from runner.core.errors import UserError
from runner.plugins import Preview
from runner.quantization.algorithm import Int8Algorithm

if TYPE_CHECKING:
    from runner.training.hooks import Hooks


class QuantizationAwareTraining(Int8Algorithm):
    Settings = QatSettings
    settings: QatSettings
    trains = True
    # torch.export cannot trace NNCF's quantizers.
    backends = ("openvino", "torch")

    def calibration_samples(self) -> int | None:
        return self.settings.calibration_samples

    def check(self, config: Config) -> None:
        if "quantization" in config.algorithm:
            raise UserError("qat already makes the model int8. Take quantization out of the list.")
        if self.settings.overflow_fix is False and self.settings.linear_as_convolution is True:
            raise UserError(
                "linear_as_convolution is for CPUs without VNNI, which need overflow_fix. Turn "
                "both on, or both off."
            )
        epochs, start = config.train.epochs, self.settings.start_epoch
        if epochs != "auto" and start >= epochs:
            raise UserError(
                f"qat's start_epoch ({start}) is not within train.epochs ({epochs}). Lower it, or "
                "train for longer."
            )

    def inspect(self, preview: Preview) -> None:
        settings = self.settings
        with_modes = [scope for rule in settings.activation_modes for scope in rule.target_scopes]
        is_strict = settings.validate_scopes
        for key, patterns, strict in (
            ("ignored_scopes", settings.ignored_scopes, not settings.lenient_ignored_scopes),
            ("activation_modes", with_modes, True),
        ):
            preview.check_scopes(f"algorithm.qat.{key}", patterns, strict=strict and is_strict)

    def hooks(self) -> "Hooks":
        from runner.algorithms.qat.schedule import QuantizerSchedule

        return QuantizerSchedule(self.settings)
