"""Weight decompressors, AWQ's scales and activation sparsifiers on a torch network.

NNCF's own config cannot describe a network that has them.
"""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import nn

from runner.networks.quantizers import STORAGE, is_quantized

Entry = dict[str, Any]


class Sparsifier(nn.Module):
    """Zeroes the values whose size is at most a threshold."""

    threshold: torch.Tensor

    def __init__(self, scope: int) -> None:
        super().__init__()
        self.scope = scope  # the place of its target among the settings
        self.register_buffer("threshold", torch.tensor(-1.0))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values.masked_fill(values.abs() <= self.threshold, 0.0)


def sparsifiers(network: nn.Module) -> list[Sparsifier]:
    return [module for module in network.modules() if isinstance(module, Sparsifier)]


def decompress_to(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Casts it in place. NNCF stores scales in f16, and so would round where runtimes do not."""
    for module in network.modules():
        if hasattr(module, "result_dtype"):
            cast(Any, module).result_dtype = dtype
    return network.to(dtype)


def describe(network: nn.Module) -> list[Entry]:
    if not is_quantized(network):
        return []
    from runner.networks import nncf_internals

    hooks = nncf_internals.named_hooks(network)
    entries = [
        {"kind": "sparsifier", "scope": hook.scope}
        if isinstance(hook, Sparsifier)
        else nncf_internals.describe_weight_hook(hook)
        for _, hook in hooks
    ]
    if all(entry is None or entry["kind"] == "scale" for entry in entries):
        return []  # quantizers, and SmoothQuant's scales
    return [
        {"place": place} | entry for (place, _), entry in zip(hooks, entries, strict=True) if entry
    ]


def attach(network: nn.Module, entries: list[Entry], state: Mapping[str, torch.Tensor]) -> None:
    """Adds the hooks to the network in place, so that `state` then loads."""
    from runner.networks import nncf_internals

    for name, parameter in network.named_parameters():
        if not state[name].is_floating_point():
            parameter.requires_grad_(False).data = state[name]
    for entry in entries:
        if entry["kind"] == "sparsifier":
            hook: nn.Module = Sparsifier(entry["scope"])
        else:
            hook = nncf_internals.weight_hook(entry, state, f"{STORAGE}.{entry['place']}")
        nncf_internals.insert_hook(network, entry["place"], hook)
