"""Merges a vision transformer's most similar tokens before a block, as in ToMe (Bolya, 2023)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

MERGED_PERCENT = "_runner_merged_percent"  # on a block
MOST_PERCENT = 50  # every other token can be merged into one of the rest


@dataclass(frozen=True)
class TokenMerger:
    """A block's forward pre-hook. The first `prefix` tokens, such as the class token, stay."""

    percent: int
    prefix: int

    def __call__(self, block: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        states = arguments[0]
        with torch.autocast(states.device.type, enabled=False):
            return (self.merge(states.float()).to(states.dtype), *arguments[1:])

    def merge(self, states: torch.Tensor) -> torch.Tensor:
        # Einsum is used because NNCF leaves it in float, and it is faster than a scatter.
        count = states.shape[1]
        merged = (count - self.prefix) * self.percent // 100
        places = torch.arange(count, device=states.device) - self.prefix
        is_source, is_target = ((places >= 0) & (places % 2 == side) for side in (0, 1))
        directions = functional.normalize(states.detach(), dim=-1)
        similarities = torch.einsum("bif,bjf->bij", directions, directions)
        best, targets = similarities.masked_fill(~(is_source[:, None] & is_target), -2).max(-1)
        goes = best.argsort(descending=True).argsort() < merged
        slots = (~goes).long().cumsum(-1) - 1
        slots = torch.where(goes, slots.gather(1, targets), slots)
        left = torch.arange(count - merged, device=states.device)
        members = (slots[:, None, :] == left[:, None]).float()
        return torch.einsum("bij,bjf->bif", members / members.sum(-1, keepdim=True), states)


def merge_tokens(network: nn.Module, percents: Mapping[str, int]) -> None:
    """Makes each named block start by merging that percentage of the patch tokens."""
    prefix = getattr(network, "num_prefix_tokens", 1)
    for path, percent in percents.items():
        block = network.get_submodule(path)
        if MERGED_PERCENT not in vars(block):  # a resumed run restores what it has just set up
            vars(block)[MERGED_PERCENT] = percent
            block.register_forward_pre_hook(TokenMerger(percent, prefix))


def merged_percents(network: nn.Module) -> dict[str, int]:
    blocks = ((path, vars(module)) for path, module in network.named_modules())
    return {path: own[MERGED_PERCENT] for path, own in blocks if MERGED_PERCENT in own}
