"""Reads a state dict from a user's file, without running any code that is pickled in it."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from runner.errors import UserError

# Where training scripts put it, beside the optimizer's state.
WRAPPING_KEYS = ("state_dict", "model_state_dict", "model", "net")
# What DataParallel, torch.compile and a Lightning module put before every name.
PREFIXES = ("module.", "_orig_mod.", "model.")
ADVICE = "Save just the tensors: torch.save(model.state_dict(), FILE)."

StateDict = dict[str, torch.Tensor]


def read_state_dict(file: Path) -> StateDict:
    content = _read(file)
    while isinstance(content, Mapping) and (key := _wrapping_key(content)):
        content = content[key]
    if not (isinstance(content, Mapping) and content) or not all(
        isinstance(name, str) and torch.is_tensor(tensor) for name, tensor in content.items()
    ):
        raise UserError(f"{file} holds no state dict. {ADVICE}")
    state = dict(content)
    while prefix := next((p for p in PREFIXES if all(n.startswith(p) for n in state)), None):
        state = {name.removeprefix(prefix): tensor for name, tensor in state.items()}
    return state


def misfit(state: StateDict, network: torch.nn.Module) -> str | None:
    """How it differs from the network's own, as the rest of a sentence about it."""
    own = network.state_dict()
    # Files from before torch 0.4.1 lack these counters, which inference does not use.
    missing = [n for n in own if n not in state and not n.endswith("num_batches_tracked")]
    reshaped = [name for name in own if name in state and state[name].shape != own[name].shape]
    extra = [name for name in state if name not in own]
    problems = [
        f"{phrase.format(len(names))}, such as {names[0]}"
        for phrase, names in {
            "lacks {} of its tensors": missing,
            "has {} in another shape": reshaped,
            "has {} too many": extra,
        }.items()
        if names
    ]
    return ", and ".join(problems) or None


def _wrapping_key(content: Mapping[Any, Any]) -> str | None:
    return next((key for key in WRAPPING_KEYS if isinstance(content.get(key), Mapping)), None)


def _read(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            is_safetensors = stream.read(9)[8:] == b"{"
        if is_safetensors:
            return load_file(file)
        return torch.load(file, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror or error}.") from error
    except Exception as error:  # a damaged pickle can raise anything
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            reason = "holds pickled objects besides tensors, and loading those would run code"
        else:
            reason = "is damaged, or is neither a safetensors file nor one from torch.save"
        raise UserError(f"{file} {reason}. {ADVICE}") from error
