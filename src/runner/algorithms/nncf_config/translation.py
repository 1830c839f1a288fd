"""Translates NNCF 2.x's keys to our settings. An absent key gets NNCF 2.x's default."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.algorithms.nncf_config.document import Section, read_document
from runner.core.errors import UserError

Values = dict[str, Any]

RANGE_SAMPLES, BATCH_NORM_SAMPLES = 256, 2000
# What optimum-intel's trainer used with a teacher that the file does not mention.
DISTILLATION = {"alpha": 0.5, "temperature": 2, "hidden_weight": 0, "spans_per_row": 0}
MOVEMENT_PARAMS = (
    "warmup_start_epoch",
    "warmup_end_epoch",
    "importance_regularization_factor",
    "enable_structured_masking",
    "power",
    "init_importance_threshold",
    "final_importance_threshold",
)
RANGE_TYPES = {
    "min_max": "minmax",
    "mixed_min_max": "mean_minmax",
    "mean_min_max": "mean_minmax",
    "percentile": "percentile",
    "mean_percentile": "percentile",
}
OVERFLOW_FIX = {"enable": True, "disable": False, "first_layer_only": True}
MODES = ("symmetric", "asymmetric")
REASONS = {
    "input_info": "the inputs come from the model's preprocessor",
    "log_dir": "the log is in the job's folder",
    "steps_per_epoch": "it follows from the data and train.batch_size",
}


@dataclass(frozen=True)
class Translation:
    algorithms: dict[str, Values]
    unused: dict[str, str]  # a key -> why


def translate(file: Path, *, with_teacher: bool) -> Translation:
    document = read_document(file)
    document.take_if("target_device", "CPU", "ANY")
    everywhere = _listed(document.take("ignored_scopes"))
    algorithms: dict[str, Values] = {}
    unused: dict[str, str] = {}
    for section in document.sections("compression"):
        kind = section.take("algorithm")
        if not isinstance(kind, str) or kind not in TRANSLATORS:
            raise UserError(
                f"{file} asks for the algorithm {kind!r}, which has no counterpart here. Take it "
                f"out. These have one: {', '.join(TRANSLATORS)}."
            )
        section.name = kind
        name, translator = TRANSLATORS[kind]
        if name in algorithms:
            raise UserError(f"{file} lists {kind} twice. Keep one.")
        algorithms[name] = values = translator(section, unused)
        if name != "distillation":
            values["ignored_scopes"] = everywhere + values["ignored_scopes"]
            # NNCF's graph had operations that ours fuses, so a file that it accepted may name
            # some. Only a file that asks for validation in so many words is stopped for that.
            values["lenient_ignored_scopes"] = section.peek("validate_scopes") is None
            values["validate_scopes"] = section.take("validate_scopes", True)
    if not algorithms:
        raise UserError(f"{file} names no algorithm. It needs one or a list, under `compression`.")
    if with_teacher:
        algorithms.setdefault("distillation", dict(DISTILLATION))
    for key, value in document.untaken().items():
        reason = REASONS.get(key.rpartition(".")[2], f"{value!r:.60} has no counterpart here")
        unused[key] = reason
    return Translation(algorithms, unused)


def _movement_sparsity(section: Section, unused: dict[str, str]) -> Values:
    params = section.section("params")
    rules = [
        {key: rule.take(key) for key in ("mode", "target_scopes", "sparse_factors", "axis")}
        for rule in section.sections("sparse_structure_by_scopes")
    ]
    return {key: params.take(key) for key in MOVEMENT_PARAMS if params.peek(key) is not None} | {
        "control": "penalty",
        "sparse_structure_by_scopes": [rule | {"mode": rule["mode"] or "fine"} for rule in rules],
        # NNCF took every linear layer that was not ignored, the head's too.
        "target_scopes": section.take("target_scopes", ["type:Linear"]),
        "ignored_scopes": _listed(section.take("ignored_scopes")),
    }


def _quantization(section: Section, unused: dict[str, str]) -> Values:
    initializer = section.section("initializer")
    adaptation = initializer.section("batchnorm_adaptation")
    overflow_fix = section.take_if("overflow_fix", *OVERFLOW_FIX) or "enable"
    if overflow_fix == "first_layer_only":
        unused[section.path("overflow_fix")] = "the fix is on for every layer, not just the first"
    weights, activations = section.section("weights"), section.section("activations")
    ignored = _listed(section.take("ignored_scopes"))
    weights.take_if("mode", "symmetric")
    for group, per_channel in ((weights, True), (activations, False)):
        group.take_if("bits", 8)
        group.take_if("per_channel", per_channel)

    preset = section.take("preset", "performance")
    if mode := activations.take_if("mode", *MODES):
        preset = "performance" if mode == "symmetric" else "mixed"
    overrides = section.section("scope_overrides").section("activations")
    modes = []
    for scope in overrides:
        override = overrides.section(scope)
        override.take_if("bits", 8)
        if mode := override.take_if("mode", *MODES):
            modes.append({"mode": mode, "target_scopes": [scope]})
    return _ranges(initializer) | {
        "preset": preset,
        "overflow_fix": OVERFLOW_FIX[overflow_fix],
        "quantize_inputs": section.take("quantize_inputs", True),
        "batchnorm_samples": adaptation.take("num_bn_adaptation_samples", BATCH_NORM_SAMPLES),
        "activation_modes": modes,
        "ignored_scopes": ignored,
        "float_attention": False,
        # NNCF 2.x did none of these.
        "smooth_quant": False,
        "bias_correction": False,
        "float_feature_encoder": False,
    }


def _ranges(initializer: Section) -> Values:
    # A list gives each scope its own estimator, which is left to be reported.
    if isinstance(initializer.peek("range"), list):
        return {"range_estimator": "mean_minmax", "calibration_samples": RANGE_SAMPLES}
    section = initializer.section("range")
    params = section.section("params")
    values = {
        "range_estimator": RANGE_TYPES[section.take_if("type", *RANGE_TYPES) or "mixed_min_max"],
        "calibration_samples": section.take("num_init_samples", RANGE_SAMPLES),
    }
    if values["range_estimator"] == "percentile":
        values["min_percentile"] = params.take("min_percentile", 0.1)
        values["max_percentile"] = params.take("max_percentile", 99.9)
    return values


def _distillation(section: Section, unused: dict[str, str]) -> Values:
    section.take_if("type", "softmax")
    scale = section.peek("scale")
    is_a_share = isinstance(scale, int | float) and 0 <= scale <= 1
    # NNCF added its loss, times `scale`, to the whole task loss.
    return DISTILLATION | {
        "alpha": section.take("scale") if is_a_share else 1,
        "task_weight": 1,
        "temperature": section.take("temperature", 1),
    }


def _listed(scopes: Any) -> list[Any]:
    return scopes if isinstance(scopes, list) else [] if scopes is None else [scopes]


TRANSLATORS = {
    "movement_sparsity": ("movement_sparsity", _movement_sparsity),
    "quantization": ("qat", _quantization),
    "knowledge_distillation": ("distillation", _distillation),
}
