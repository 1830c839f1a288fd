"""weight_compression's settings, and the recipe that they come to for a task and a backend."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from runner.config import Settings
from runner.core.errors import UnsupportedError
from runner.scopes import Scopes

Auto = Literal["auto"]
Mode = Literal["int8_asym", "int8_sym", "int4_asym", "int4_sym", "nf4"]
Metric = Literal[
    "weight_quantization_error",
    "hessian_input_activation",
    "mean_activation_variance",
    "max_activation_variance",
    "mean_activation_magnitude",
]
PER_CHANNEL = -1
TOKENS_PER_STEP = 512  # of distillation
DATA_FREE_METRIC = "weight_quantization_error"
# What `auto` means where the mode is named, and for any model that does not generate.
PLAIN: dict[str, Any] = {
    "mode": "int8_asym",
    "ratio": 1.0,
    "sensitivity_metric": "max_activation_variance",
    "awq": False,
    "scale_estimation": False,
    "backup_mode": "int8_asym",
}
# docs/results.md compares the default with plain rounding.
FOR_LANGUAGE_MODELS: dict[str, Any] = PLAIN | {
    "mode": "int4_asym",
    "awq": True,
    "scale_estimation": True,
}
# The values that ask nothing of int8, which has one scale for each output of every layer.
IDLE_IN_INT8 = {
    "ratio": 1.0,
    "group_size": PER_CHANNEL,
    "all_layers": False,
    "sensitivity_metric": "auto",
    "awq": False,
    "scale_estimation": False,
    "gptq": False,
    "lora_correction": False,
    "backup_mode": "auto",
    "distillation_steps": 0,
}


class WeightCompressionSettings(Settings):
    mode: Mode | Auto = "auto"
    ratio: Annotated[float, Field(gt=0, le=1)] | Auto = "auto"  # of the weights, in 4 bits
    group_size: PositiveInt | Literal[-1, "auto"] = "auto"  # weights for each scale
    all_layers: bool = False  # also the embeddings and the last layer
    sensitivity_metric: Metric | Auto = "auto"  # ranks the layers where ratio is below 1
    awq: bool | Auto = "auto"
    scale_estimation: bool | Auto = "auto"
    gptq: bool = False
    lora_correction: bool = False
    backup_mode: Literal["int8_asym", "int8_sym", "none", "auto"] = "auto"  # for the other layers
    ignored_scopes: Scopes = []
    distillation_steps: NonNegativeInt = 0  # that tune the 4-bit layers towards the float model
    lora_rank: PositiveInt = 32  # of the adapters in those steps


@dataclass(frozen=True)
class Recipe:
    """The settings with no `auto` left, but for the group size, which needs the network."""

    mode: str
    ratio: float
    all_layers: bool
    sensitivity_metric: str
    awq: bool
    scale_estimation: bool
    gptq: bool
    lora_correction: bool
    backup_mode: str
    distillation_steps: int

    @classmethod
    def resolve(
        cls, settings: WeightCompressionSettings, backend: str, *, generates: bool
    ) -> "Recipe":
        usual = FOR_LANGUAGE_MODELS if generates and settings.mode == "auto" else PLAIN
        if settings.distillation_steps:
            usual = usual | {"awq": False}
        given = settings.model_dump(exclude={"group_size", "ignored_scopes", "lora_rank"})
        recipe = cls(**{key: usual[key] if one == "auto" else one for key, one in given.items()})
        recipe._check(settings, backend)
        return recipe

    @property
    def is_4_bit(self) -> bool:
        return not self.mode.startswith("int8")

    @property
    def needs_data(self) -> bool:
        ranks_by_data = self.ratio < 1 and self.sensitivity_metric != DATA_FREE_METRIC
        methods = (self.awq, self.scale_estimation, self.gptq, self.lora_correction)
        return ranks_by_data or any(methods)

    def nncf_options(self, group_size: int) -> dict[str, Any]:
        import nncf

        mode = {"mode": nncf.CompressWeightsMode(self.mode)}
        if not self.is_4_bit:
            return mode
        metric = self.sensitivity_metric if self.ratio < 1 else DATA_FREE_METRIC
        switches = ("all_layers", "awq", "scale_estimation", "gptq", "lora_correction")
        return mode | {
            "ratio": self.ratio,
            "group_size": group_size,
            "sensitivity_metric": nncf.SensitivityMetric(metric),
            "backup_mode": nncf.BackupMode(self.backup_mode),
            # NNCF takes False for a request, on the backends that lack the option.
            **{name: True for name in switches if getattr(self, name)},
        }

    def _check(self, settings: WeightCompressionSettings, backend: str) -> None:
        given = settings.model_dump()
        asked = [key for key, idle in IDLE_IN_INT8.items() if given[key] not in (idle, "auto")]
        if asked and not self.is_4_bit:
            raise UnsupportedError(
                f"weight_compression's {asked[0]} is for 4-bit modes, and the mode is {self.mode}. "
                f"Say algorithm=int8_weights without {asked[0]}, or algorithm.mode=int4_asym."
            )
        if self.gptq and self.lora_correction:
            raise UnsupportedError("gptq and lora_correction do not combine. Turn one off.")
        clashes = [key for key in ("awq", "lora_correction", "all_layers") if getattr(self, key)]
        if self.distillation_steps and (clashes or self.mode != "int4_asym"):
            fix = f"{clashes[0]}=false" if clashes else "mode=int4_asym"
            raise UnsupportedError(f"distillation_steps needs algorithm.{fix}. Say so.")
        if self.is_4_bit and backend == "fx":
            raise UnsupportedError(
                "OpenVINO cannot convert the 4-bit weights of an FX graph. Say backend=openvino."
            )
        only_on_openvino = {
            "mode=nf4": self.mode == "nf4",
            "gptq": self.gptq,
            "lora_correction": self.lora_correction,
            "distillation into 4 bits": bool(self.distillation_steps),
        }
        for name, wanted in only_on_openvino.items():
            if wanted and backend != "openvino":
                raise UnsupportedError(
                    f"NNCF has no {name} on the {backend} backend. Say backend=openvino."
                )
