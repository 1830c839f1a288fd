"""Quantization-aware training: calibrates int8 ranges, then trains them with the weights."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from runner import scopes
from runner.config import Config, Settings
from runner.core import digests as digests
from runner.core import hardware
from runner.core.errors import UserError
from runner.plugins import Algorithm, Preview
from runner.quantization.settings import QuantizationSettings
from runner.scopes import Scopes

if TYPE_CHECKING:
    from runner.training.hooks import Hooks


class ActivationMode(Settings):
    """For the activations that go into the operations under `target_scopes`."""

    mode: Literal["symmetric", "asymmetric"]
    target_scopes: Scopes


class QatSettings(QuantizationSettings):
    smooth_quant: bool = False  # trained ranges do its job, without its extra multiplications
    start_epoch: NonNegativeFloat = 0  # at the earliest: quantizers wait for a sparsity warm-up
    calibration_samples: PositiveInt | None = None  # None: calibration.samples
    quantize_inputs: bool = True  # the pixels or the waveform
    float_feature_encoder: bool = True  # of an audio model
    batchnorm_samples: NonNegativeInt = 300  # rows on which batch norm adapts to the quantizers
    activation_modes: list[ActivationMode] = []  # noqa: RUF012 (pydantic copies it)
    validate_scopes: bool = True  # false: a scope that matches nothing only warns
    lenient_ignored_scopes: bool = False  # true: one of `ignored_scopes` only warns in any case


class QuantizationAwareTraining(Algorithm):
    Settings = QatSettings
    settings: QatSettings
    trains = True
    needs_calibration = True
    rounds_activations = True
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
        for key, patterns in {
            "ignored_scopes": settings.ignored_scopes,
            "activation_modes": with_modes,
        }.items():
            if patterns:
                is_excused = key == "ignored_scopes" and settings.lenient_ignored_scopes
                lenient = preview.reporter if is_excused or not settings.validate_scopes else None
                operations = preview.operations()
                scopes.require_matches(f"algorithm.qat.{key}", patterns, operations, lenient)
        switches = asdict(settings.switches())
        off = [key for key in ("overflow_fix", "float_attention") if not switches[key]]
        if off and hardware.cpu_is_x86_without_vnni():
            preview.reporter.warn(
                f"With {' and '.join(off)} off, int8 sums can saturate on this CPU, which has no "
                "VNNI. The scores here include that loss. It goes if you deploy with VNNI."
            )

    def digest(self) -> Any:
        return asdict(self.settings.switches())

    def lower(self, ir: Any) -> bool:
        from runner.quantization.convolutions import linears_to_convolutions

        wanted = self.settings.switches().linear_as_convolution
        return wanted and linears_to_convolutions(ir) > 0

    def hooks(self) -> Hooks:
        from runner.algorithms.qat.schedule import QuantizerSchedule

        return QuantizerSchedule(self.settings)
