"""The settings of quantization-aware training."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from runner.plugins import Settings
from runner.quantization.algorithm import QuantizationSettings
from runner.scopes import Scopes


class ActivationMode(Settings):
    """For the activations that go into the operations under `target_scopes`."""

    mode: Literal["symmetric", "asymmetric"]
    target_scopes: Scopes


class QatSettings(QuantizationSettings):
    smooth_quant: bool = False  # trained ranges do its job, without its extra multiplications
    start_epoch: NonNegativeFloat = 0.0  # at the earliest: quantizers wait for a sparsity warm-up
    calibration_samples: PositiveInt | None = None  # None: calibration.samples
    quantize_inputs: bool = True  # the pixels or the waveform
    float_feature_encoder: bool = True  # of an audio model
    batchnorm_samples: NonNegativeInt = 300  # rows on which batch norm adapts to the quantizers
    activation_modes: list[ActivationMode] = []
    validate_scopes: bool = True  # false: a scope that matches nothing only warns
    lenient_ignored_scopes: bool = False  # true: one of `ignored_scopes` only warns in any case
