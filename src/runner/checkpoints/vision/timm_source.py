"""timm's networks, their weights' preprocessing, and the names of their classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import timm
import timm.data
from PIL import Image

from runner.checkpoints.vision.description import Description, numbered_labels, one_channel
from runner.checkpoints.vision.state_dict import StateDict
from runner.core.errors import UserError, suggest

PREPROCESSING_KEYS = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")


def knows(name: str) -> bool:
    return bool(timm.is_model(name))


def describe(name: str) -> tuple[Description, str | None]:
    """Describes `resnet18` or `resnet18.a1_in1k`, and returns its weights' hub repository."""
    architecture, _, tag = name.partition(".")
    _require_known(architecture)
    if tag and name not in (tagged := timm.list_pretrained(f"{architecture}.*")):
        raise UserError(f"timm has no weights named {name}. {suggest(name, tagged)}")
    found = _registered(name)
    config = {"architecture": architecture, "pretrained_cfg": found.to_dict()}
    return from_config(config), found.hf_hub_id


def from_config(config: Mapping[str, Any]) -> Description:
    """Describes a model from the config.json that timm saves."""
    _require_known(config["architecture"])
    try:
        description = _described(config)
        mode = "L" if description.model_args["in_chans"] == 1 else "RGB"
        timm.data.create_transform(**description.preprocessing)(Image.new(mode, (32, 32)))
    except (KeyError, ValueError, TypeError, AssertionError, AttributeError, RuntimeError) as error:
        raise UserError(
            f"timm cannot use this model's config.json ({type(error).__name__}: {error}). Check "
            f"num_classes, and in its pretrained_cfg {', '.join(PREPROCESSING_KEYS)}."
        ) from error
    return description


def _described(config: Mapping[str, Any]) -> Description:
    # Older files have the weights' settings at the top level.
    weights = config.get("pretrained_cfg") or config
    if "input_size" not in weights:
        weights = _registered(config["architecture"]).to_dict() | dict(weights)
    count = config.get("num_classes", weights.get("num_classes", 1000))
    subset = timm.data.infer_imagenet_subset({"num_classes": count})
    if names := config.get("label_names") or weights.get("label_names"):
        labels = _in_order(names, count)
    elif subset:
        imagenet = timm.data.ImageNetInfo(subset)
        labels = [imagenet.index_to_description(index) for index in range(count)]
    else:
        labels = numbered_labels(count)
    resolved = timm.data.resolve_data_config(pretrained_cfg=dict(weights))
    preprocessing = {key: resolved[key] for key in PREPROCESSING_KEYS}
    arguments = _without_loading_options(config.get("model_args") or {})
    if "global_pool" in config:
        arguments.setdefault("global_pool", config["global_pool"])
    if weights.get("fixed_input_size"):
        arguments.setdefault("img_size", preprocessing["input_size"][1:])
    arguments.setdefault("in_chans", preprocessing["input_size"][0])
    description = Description("timm", config["architecture"], arguments, labels, preprocessing)
    return with_one_channel(description) if arguments["in_chans"] == 1 else description


def _in_order(names: Any, count: int) -> list[str]:
    """timm takes a list, or a dict by index that may leave classes out. Some write it by name."""
    if not isinstance(names, Mapping):
        return list(map(str, names))
    is_by_name = all(isinstance(value, int) for value in names.values())
    pairs = zip(names.values(), names, strict=True) if is_by_name else names.items()
    by_index = {int(index): str(name) for index, name in pairs}
    if not set(by_index) <= set(range(count)):
        raise ValueError(f"label_names should be numbered from 0 to {count - 1}")
    return [by_index.get(index, f"LABEL_{index}") for index in range(count)]


def with_one_channel(description: Description) -> Description:
    steps = one_channel(description.preprocessing)
    steps["input_size"] = [1, *steps["input_size"][1:]]
    arguments = description.model_args | {"in_chans": 1}
    return replace(description, model_args=arguments, preprocessing=steps)


def as_trained(description: Description, arguments: Mapping[str, Any]) -> Description:
    """Applies the image size, statistics and pooling that timm's train.py was given."""
    keys = (*PREPROCESSING_KEYS, "img_size", "in_chans")
    given = {key: arguments[key] for key in keys if arguments.get(key)}
    own = dict(arguments.get("model_kwargs") or {})
    own |= {"global_pool": arguments["gp"]} if arguments.get("gp") else {}
    if not (given or own):
        return description
    resolved = timm.data.resolve_data_config(given, description.preprocessing)
    steps = {key: resolved[key] for key in PREPROCESSING_KEYS}
    if "img_size" in description.model_args:
        own.setdefault("img_size", steps["input_size"][1:])
    model_args = description.model_args | _without_loading_options(own)
    return replace(description, model_args=model_args, preprocessing=steps)


def _without_loading_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the options that would make create_model read a pickle."""
    unsafe = ("checkpoint_path", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay")
    return {key: value for key, value in arguments.items() if key not in (*unsafe, "num_classes")}


def build(description: Description, **options: Any) -> Any:
    classes = len(description.labels)
    return timm.create_model(
        description.architecture, num_classes=classes, **description.model_args, **options
    )


def head_names(network: Any) -> list[str]:
    names = network.pretrained_cfg["classifier"]
    return [names] if isinstance(names, str) else list(names or ())


def modernised(state: StateDict, description: Description) -> StateDict:
    """Published weights may be in an older layout, which only timm's own loader can convert."""
    overlay = {"state_dict": state, "num_classes": len(description.labels), "label_offset": 0}
    return dict(build(description, pretrained=True, pretrained_cfg_overlay=overlay).state_dict())


def _registered(name: str) -> Any:
    return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def _require_known(architecture: str) -> None:
    if not knows(architecture):
        hint = suggest(architecture, timm.list_models())
        hint = hint if hint.startswith("Did") else "timm.list_models() has their names."
        raise UserError(f"timm has no model named {architecture}. {hint}")
