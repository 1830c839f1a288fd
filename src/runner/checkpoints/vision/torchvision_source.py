"""torchvision's classifiers, their weights' preprocessing, and the names of their classes."""

import re
import socket
from collections.abc import Mapping
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from typing import Any

import torch
from torchvision import models

from runner.checkpoints.vision.description import Description, one_channel
from runner.checkpoints.vision.state_dict import StateDict
from runner.core.errors import UserError, suggest
from runner.core.hub import TIMEOUT_SECONDS

# Their weights expect the network to rescale its input. The extra heads are for training only.
WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")


def knows(name: str) -> bool:
    return name.partition(".")[0] in models.list_models(module=models)


def describe(name: str) -> tuple[Description, str]:
    """Describes `resnet50` or `resnet50.IMAGENET1K_V1`, and returns its weights' URL."""
    architecture, _, tag = name.partition(".")
    if not knows(architecture):
        hint = suggest(architecture, models.list_models(module=models))
        raise UserError(f"torchvision has no classifier named {architecture}. {hint}")
    choices = models.get_model_weights(architecture).__members__
    if (tag := tag.upper() or "DEFAULT") not in choices:
        raise UserError(
            f"torchvision's {architecture} has no weights {tag}. {suggest(tag, choices)}"
        )
    weights, arguments = choices[tag], dict[str, Any]()
    preset = weights.transforms()
    if architecture in WITH_AUXILIARY_HEADS:
        arguments = {"transform_input": True, "aux_logits": False, "init_weights": False}
    elif architecture.startswith("vit_"):
        arguments = {"image_size": preset.crop_size[0]}
    preprocessing = {
        "resize_size": preset.resize_size,
        "crop_size": preset.crop_size,
        "interpolation": preset.interpolation.value,
        "mean": preset.mean,
        "std": preset.std,
    }
    labels = list(weights.meta["categories"])
    return Description("torchvision", architecture, arguments, labels, preprocessing), weights.url


def download(url: str, name: str) -> Path:
    """Downloads weights into torch's own cache, where torchvision looks too."""
    file = Path(torch.hub.get_dir()) / "checkpoints" / url.rpartition("/")[2]
    if file.exists():
        return file
    digest, timeout = torch.hub.HASH_REGEX.search(file.name), socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torch has no setting for it
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(file), digest and digest[1], progress=False)
    except (OSError, RuntimeError, HTTPException) as error:
        raise UserError(
            f"Cannot download the weights of {name} from {url}: {error}. To use a local copy, "
            "say model.weights=FILE."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
    return file


def build(description: Description) -> Any:
    # The fused path hides attention's layers from tracers and from NNCF's quantizers.
    torch.backends.mha.set_fastpath_enabled(False)
    classes = len(description.labels)
    network = models.get_model(
        description.architecture, num_classes=classes, **description.model_args
    )
    if len(description.preprocessing["mean"]) == 1:
        # torchvision has no setting for this, so its users replace the first convolution.
        first = next(one for one in network.modules() if isinstance(one, torch.nn.Conv2d))
        first.in_channels, first.weight = 1, torch.nn.Parameter(first.weight.data[:, :1].clone())
    return network


def with_one_channel(description: Description) -> Description:
    # Rescaling the input, as GoogLeNet and Inception do, takes three channels.
    arguments = {k: v for k, v in description.model_args.items() if k != "transform_input"}
    steps = one_channel(description.preprocessing)
    return replace(description, model_args=arguments, preprocessing=steps)


def as_trained(description: Description, arguments: Mapping[str, Any]) -> Description:
    """Only timm's training script records its preprocessing."""
    return description


def head_names(network: Any) -> list[str]:
    kinds = (torch.nn.Linear, torch.nn.Conv2d)
    return [name for name, module in network.named_modules() if isinstance(module, kinds)][-1:]


def modernised(state: StateDict, description: Description) -> StateDict:
    """Published files hold the extra heads, and older names for DenseNet's and ViT's layers."""
    renames = {r"(denselayer\d+\.(?:norm|conv))\.([12])\.": r"\1\2."}
    renames |= {r"\.mlp\.linear_1\.": ".mlp.0.", r"\.mlp\.linear_2\.": ".mlp.3."}
    for old, new in renames.items():
        state = {re.sub(old, new, name): tensor for name, tensor in state.items()}
    auxiliary = ("AuxLogits.", "aux1.", "aux2.")
    return {name: tensor for name, tensor in state.items() if not name.startswith(auxiliary)}
