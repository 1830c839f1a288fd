"""Finds a network's tensors in a user's file, among whatever else a training script kept there."""

import re
from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from runner.checkpoints.vision.torch_file import ADVICE, read_torch_file
from runner.core.errors import UserError

# Where training scripts put it. timm validates and deploys the averaged (EMA) weights.
WRAPPING_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model", "net")
# What DataParallel and torch.compile put into a name.
WRAPPERS = re.compile(r"^(module\.)+|(?<!\w)_orig_mod\.")
# What a Lightning module keeps beside its network that plays no part in a prediction.
TRAINING_AIDS = re.compile(r"(?i)[^.]*(loss|criteri|metric|acc|f1|class_weight|pos_weight|ema)")

StateDict = dict[str, torch.Tensor]


@dataclass(frozen=True)
class SavedWeights:
    state: StateDict
    arguments: dict[str, Any]  # of timm's train.py, if it wrote the file
    notes: tuple[str, ...]


def read_weights(file: Path) -> SavedWeights:
    content, notes = read_torch_file(file), []
    arguments = content.get("args") if isinstance(content, Mapping) and "arch" in content else None
    while isinstance(content, Mapping) and (key := _wrapping_key(content)):
        if key.endswith("_ema"):
            notes.append(f"The averaged weights in {file.name} ({key}) are used, as timm does.")
        content = content[key]
    items = content.items() if isinstance(content, Mapping) else ()
    state = {WRAPPERS.sub("", str(name)): one for name, one in items if torch.is_tensor(one)}
    if not state:
        raise UserError(f"{file} holds no state dict. {ADVICE}")
    # The reader's stand-in for an argparse.Namespace is a dict that also has attributes.
    settings = getattr(arguments, "__dict__", {}) | (
        arguments if isinstance(arguments, dict) else {}
    )
    return SavedWeights(state, settings, tuple(notes))


def without_prefix(state: StateDict, own: Collection[str]) -> StateDict:
    """Takes off the attribute under which a wrapper, such as a Lightning module, held the network.

    The wrapper's other tensors keep their names, so that `misfit` reports them.
    """
    prefixes = Counter(
        name[: part.start()]
        for name in state
        for part in re.finditer(r"[^.]+", name)
        if name[part.start() :] in own
    )
    prefix = max(prefixes, key=lambda one: (prefixes[one], "ema" not in one), default="")
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in state.items()
        if name.startswith(prefix) or not TRAINING_AIDS.match(name)
    }


def misfit(state: StateDict, network: torch.nn.Module) -> str | None:
    """Returns how the state differs from the network's own, as the rest of a sentence."""
    own = network.state_dict()
    # Files from before torch 0.4.1 lack these counters, which inference does not use.
    missing = [n for n in own if n not in state and not n.endswith("num_batches_tracked")]
    reshaped = [name for name in own if name in state and state[name].shape != own[name].shape]
    extra = [name for name in state if name not in own]
    problems = [
        f"{phrase.format(len(names))}, such as {', '.join(names[:3])}"
        for phrase, names in {
            "lacks {} of its tensors": missing,
            "has {} in another shape": reshaped,
            "has {} too many": extra,
        }.items()
        if names
    ]
    return ", and ".join(problems) or None


def load_into(network: torch.nn.Module, state: StateDict, *, strict: bool = True) -> None:
    """Loads tensors that are in the network's present layout, with that layout's `_metadata`.

    Some modules, such as torchvision's MNASNet, refuse a state dict without its version numbers,
    and safetensors files hold none.
    """
    versioned: Any = OrderedDict(state)
    versioned._metadata = vars(network.state_dict()).get("_metadata")
    network.load_state_dict(versioned, strict=strict)


def _wrapping_key(content: Mapping[Any, Any]) -> str | None:
    return next((key for key in WRAPPING_KEYS if isinstance(content.get(key), Mapping)), None)
