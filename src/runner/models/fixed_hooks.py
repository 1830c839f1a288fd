"""Weight decompressors and activation sparsifiers on a torch network. NNCF saves neither."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from runner.models.quantizers import STORAGE, is_quantized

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


def describe(network: nn.Module) -> list[Entry]:
    if not is_quantized(network):
        return []
    from runner.models import nncf_internals

    entries: list[Entry] = []
    for place, hook in nncf_internals.named_hooks(network):
        if isinstance(hook, Sparsifier):
            entries.append({"place": place, "kind": "sparsifier", "scope": hook.scope})
        elif kind := nncf_internals.decompressor_kind(hook):
            entries.append({"place": place, "kind": kind})
    return entries


def attach(network: nn.Module, entries: list[Entry], state: Mapping[str, torch.Tensor]) -> None:
    """In place, so that `state` then loads."""
    from runner.models import nncf_internals

    for name, parameter in network.named_parameters():
        if not state[name].is_floating_point():
            parameter.requires_grad_(False).data = state[name]
    for entry in entries:
        if entry["kind"] == "sparsifier":
            hook: nn.Module = Sparsifier(entry["scope"])
        else:
            hook = nncf_internals.decompressor(entry["kind"], state, f"{STORAGE}.{entry['place']}")
        nncf_internals.insert_hook(network, entry["place"], hook)
