"""One way to call a network, whether it comes from transformers, timm or torchvision."""

import inspect
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch

from runner.models.vision.description import Description
from runner.plugins import Inputs


def is_plain(network: Any) -> bool:
    """Whether it takes one tensor and gives the logits, as timm's and torchvision's do."""
    return isinstance(network.config, Description)


def device_of(network: torch.nn.Module) -> torch.device:
    return next(network.parameters()).device


def to_device(inputs: Inputs, device: torch.device) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array).to(device) for name, array in inputs.items()}


def argument_names(network: torch.nn.Module) -> list[str]:
    return list(inspect.signature(type(network).forward).parameters)[1:]


def arguments(network: Any, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A task's batch, under the names that the network has for it."""
    if is_plain(network):
        return {argument_names(network)[0]: inputs["pixel_values"]}
    # Some language models work their positions out from the mask.
    takes_positions = "position_ids" in argument_names(network)
    return {
        name: value for name, value in inputs.items() if takes_positions or name != "position_ids"
    }


def forward(
    network: Any, inputs: Mapping[str, torch.Tensor], *, hidden_states: bool = False
) -> Any:
    """Has `logits` and, if they were asked for and the network shows them, `hidden_states`."""
    if is_plain(network):
        return SimpleNamespace(logits=network(inputs["pixel_values"]), hidden_states=())
    return network(**arguments(network, inputs), output_hidden_states=hidden_states)


@torch.no_grad()
def logits(network: Any, inputs: Inputs) -> Any:
    return forward(network, to_device(inputs, device_of(network))).logits.float().cpu().numpy()
