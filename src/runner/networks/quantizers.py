"""NNCF's quantizers on a torch network: describing them, and putting them on another."""

from typing import Any

from torch import nn

STORAGE = "__nncf_hooks"  # the submodule in which NNCF keeps them
PLACES = "hook_names_in_model"

# For each quantizer or SmoothQuant scale: what `nncf.torch.get_config` gives, and `trainable`.
Entry = dict[str, Any]


def owns(parameter_name: str) -> bool:
    return parameter_name.startswith(f"{STORAGE}.")


def is_quantized(network: nn.Module) -> bool:
    return hasattr(network, STORAGE)


def describe(network: nn.Module) -> list[Entry]:
    if not is_quantized(network):
        return []
    import nncf.torch

    entries: list[Entry] = nncf.torch.get_config(network)["compression_state"]
    for entry in entries:
        entry["trainable"] = any(p.requires_grad for p in module_of(network, entry).parameters())
    return entries


def attach(network: nn.Module, entries: list[Entry]) -> None:
    """Adds the quantizers to the network in place. Their ranges still have to be loaded."""
    import nncf.torch

    from runner.networks import nncf_internals

    nncf_internals.use_plain_kernels()
    nncf.torch.load_from_config(network, {"compression_state": entries})
    for entry in entries:
        if not entry["trainable"]:
            module_of(network, entry).requires_grad_(False)


def module_of(network: nn.Module, entry: Entry) -> nn.Module:
    return network.get_submodule(f"{STORAGE}.{entry[PLACES][0]}")


def is_quantizer(entry: Entry) -> bool:
    return bool(entry["module_cls_name"].endswith("Quantizer"))
