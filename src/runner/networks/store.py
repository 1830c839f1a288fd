"""A torch network on disk, with its new shapes, masks and quantizers.

`save_pretrained` drops quantizers, and `from_pretrained` rejects a shrunk network.
"""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from runner.checkpoints.vision import classifier as vision
from runner.checkpoints.vision.description import SOURCES, Description
from runner.checkpoints.vision.state_dict import load_into
from runner.core.errors import UserError
from runner.networks import fixed_hooks, quantizers
from runner.networks.calling import is_from_transformers, is_plain
from runner.networks.masks import masks_of
from runner.networks.merged_text import (
    TextMerging,
    describe_text_merging,
    merge_text_tokens,
    text_merger,
)
from runner.networks.merged_tokens import merge_tokens, merged_percents
from runner.networks.surgery import find_units, fix_norm, fixed_norms, kept_units
from runner.plugins import registry

# A network gets the lowest format that holds it, so an earlier release refuses only what it would
# load wrongly.
FORMAT, FORMAT_WITH_MERGING, LATEST_FORMAT = 1, 2, 3  # the last has plugins or merged text
STRUCTURE_FILE = "structure.json"
WEIGHTS_FILE = "network.safetensors"
MASKS_FILE = "masks.safetensors"

State = dict[str, torch.Tensor]


def save_network(network: Any, folder: Path) -> None:
    if is_from_transformers(network):
        network.config.architectures = [type(network).__name__]
    network.config.save_pretrained(folder)
    state, aliases = _without_aliases(network.state_dict())
    save_tensors(state, folder / WEIGHTS_FILE)
    if masks := masks_of(network):
        save_tensors(masks, folder / MASKS_FILE)
    plugins, merged_text = _described_by_plugins(network), describe_text_merging(network)
    usual_format = FORMAT_WITH_MERGING if merged_percents(network) else FORMAT
    structure = {
        "format": LATEST_FORMAT if plugins or merged_text else usual_format,
        "plugins": plugins,
        "merged_tokens": merged_percents(network),
        "merged_text": merged_text,
        "kept_units": kept_units(network),
        "fixed_norms": fixed_norms(network),
        "masks": len(masks),
        "aliases": aliases,
        "hooks": (hooks := fixed_hooks.describe(network)),
        "quantizers": [] if hooks else quantizers.describe(network),
    }
    (folder / STRUCTURE_FILE).write_text(json.dumps(structure))


def _described_by_plugins(network: Any) -> dict[str, Any]:
    described = {}
    for name in registry.names("structure"):
        if (description := registry.load("structure", name)().describe(network)) is not None:
            described[name] = json.loads(json.dumps(description))  # as it will be read back
    if not (described or is_from_transformers(network) or is_plain(network)):
        raise UserError(
            f"No installed plugin describes a {type(network).__name__}, so it could not be loaded "
            "again. Register a runner.plugins.Structure for it."
        )
    return described


def save_tensors(tensors: State, file: Path) -> None:
    """Saves with the usual permissions. safetensors alone would let only the owner read."""
    file.touch()
    mode = file.stat().st_mode
    save_file(tensors, file, {"format": "pt"})
    file.chmod(mode)


def load_network(folder: Path, *, trust_remote_code: bool = False, mapped: bool = False) -> Any:
    """With `mapped`, the parameters are views of the file, and are copied only if written to."""
    values = json.loads((folder / "config.json").read_bytes())
    if values["model_type"] in SOURCES:
        config: Any = Description.from_json(values)
        build = partial(vision.build, config)
    else:
        import transformers

        config = transformers.AutoConfig.from_pretrained(
            folder, trust_remote_code=trust_remote_code
        )
        build = partial(_build_transformer, config, trust_remote_code=trust_remote_code)
    for name, description in _read_structure(folder).get("plugins", {}).items():
        build = partial(registry.load("structure", name)().rebuild, description, build)
    network = build()
    if not hasattr(network, "config"):  # a plugin's own student
        network.config = config
    restore_network(network, folder, mapped=mapped)
    return network.eval()


def _read_structure(folder: Path) -> dict[str, Any]:
    structure: dict[str, Any] = json.loads((folder / STRUCTURE_FILE).read_text())
    if structure["format"] not in (FORMAT, FORMAT_WITH_MERGING, LATEST_FORMAT):
        raise UserError(
            f"{folder} has format {structure['format']}, and this release reads up to "
            f"{LATEST_FORMAT}. Upgrade compression-runner."
        )
    return structure


def _build_transformer(config: Any, *, trust_remote_code: bool) -> Any:
    import transformers
    from transformers.initialization import no_init_weights

    (architecture,) = config.architectures
    # By name, since a Wav2Vec2ForSequenceClassification is not made by the auto class of that name.
    built_in: Any = getattr(transformers, architecture, None)
    with no_init_weights():
        if type(config) is getattr(built_in, "config_class", None):
            network = built_in(config)
        else:
            head = re.search(r"For[A-Z]\w+$", architecture)
            auto_class = getattr(transformers, f"AutoModel{head[0] if head else ''}")
            network = auto_class.from_config(
                config, dtype=torch.float32, trust_remote_code=trust_remote_code
            )
    network.tie_weights()  # no_init_weights skips that too
    return network


def restore_network(network: Any, folder: Path, *, mapped: bool = False) -> None:
    """Makes a network of the same architecture, dense or cut less, into the saved one, in place."""
    structure = _read_structure(folder)
    for name, description in structure.get("plugins", {}).items():
        if _described_by_plugins(network).get(name) != description:  # it changed during training
            registry.load("structure", name)().rebuild(description, lambda: network)
    if kept := structure["kept_units"]:
        for units in find_units(network):
            if units.name in kept and units.kept:
                positions = {unit: position for position, unit in enumerate(units.kept)}
                units.keep([positions[unit] for unit in kept[units.name]], optimizer=None)
    merger = text_merger(network)
    for path in structure.get("fixed_norms", ()):
        if not (merger and path == merger.norm_path):  # that norm carries the hook that merges
            fix_norm(network, path)
    merge_tokens(network, structure.get("merged_tokens", {}))
    if merged_text := structure.get("merged_text"):
        merge_text_tokens(network, TextMerging(**merged_text))
    if structure.get("quantizers"):
        quantizers.attach(network, structure["quantizers"])
    state = load_file(folder / WEIGHTS_FILE)
    state |= {alias: state[name] for alias, name in structure.get("aliases", {}).items()}
    if hasattr(network, "pooler") and not any(name.startswith("pooler.") for name in state):
        network.pooler = None  # an embedder is saved without it
    if structure.get("hooks"):
        fixed_hooks.attach(network, structure["hooks"], state)
    for name, parameter in network.named_parameters() if mapped else ():
        parameter.data = state[name]
    load_into(network, state)
    masks = load_file(folder / MASKS_FILE) if structure.get("masks") else {}
    masks_of(network).update({name: mask.clone() for name, mask in masks.items()})


def _without_aliases(state: State) -> tuple[State, dict[str, str]]:
    """safetensors refuses a tensor under two names, as tied weights and shared quantizers are."""
    kept, aliases, names = {}, {}, dict[Any, str]()
    storages = set()
    for name, tensor in state.items():
        first = names.setdefault((tensor.data_ptr(), tensor.shape, tensor.stride()), name)
        if first != name and tensor.numel():
            aliases[name] = first
            continue
        storage = tensor.untyped_storage().data_ptr()
        kept[name] = (tensor.clone() if storage in storages else tensor).cpu().contiguous()
        storages.add(storage)
    return kept, aliases


def count_masks(folder: Path) -> int:
    if not (folder / MASKS_FILE).exists():
        return 0
    with safe_open(folder / MASKS_FILE, "pt") as file:
        return len(file.keys())


def count_parameters(network: torch.nn.Module) -> int:
    named = network.named_parameters()
    return sum(parameter.numel() for name, parameter in named if not quantizers.owns(name))


def count_weights_for_a_token(network: torch.nn.Module) -> int:
    """Returns the number of weights that a token passes through: all but the tables."""
    tables = (one.weight for one in network.modules() if isinstance(one, torch.nn.Embedding))
    return max(sum(map(torch.numel, network.parameters())) - sum(map(torch.numel, tables)), 1)
