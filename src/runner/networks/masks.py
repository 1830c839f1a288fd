"""The record of which weights were removed, at the weights' original shapes."""

import torch
from torch import nn

Masks = dict[str, torch.Tensor]


def masks_of(network: nn.Module) -> Masks:
    """Returns the masks by parameter name. True marks a weight that stays."""
    masks: Masks = vars(network).setdefault("binary_masks", {})
    return masks


def zero_masked(network: nn.Module) -> None:
    """Puts back the zeros that stay in place. A tensor that was cut has none."""
    masks = masks_of(network)
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if name in masks and masks[name].shape == parameter.shape:
                masks[name] = masks[name].to(parameter.device)
                parameter.mul_(masks[name])
