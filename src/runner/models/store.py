"""Hands a torch network from one stage to the next. `from_pretrained` rejects a shrunk one."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_model, save_model
from transformers.initialization import no_init_weights

from runner.models.surgery import find_units, kept_units

FORMAT = 1
STRUCTURE_FILE = "structure.json"
WEIGHTS_FILE = "network.safetensors"


def save_network(network: Any, folder: Path) -> None:
    network.config.architectures = [type(network).__name__]
    network.config.save_pretrained(folder)
    save_model(network, str(folder / WEIGHTS_FILE))
    structure = {"format": FORMAT, "kept_units": kept_units(network)}
    (folder / STRUCTURE_FILE).write_text(json.dumps(structure))


def load_network(folder: Path, *, trust_remote_code: bool = False) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    (architecture,) = config.architectures
    auto_class = getattr(transformers, f"AutoModelFor{architecture.rpartition('For')[2]}")
    with no_init_weights():
        network = auto_class.from_config(
            config, dtype=torch.float32, trust_remote_code=trust_remote_code
        )
    if kept := json.loads((folder / STRUCTURE_FILE).read_text())["kept_units"]:
        for units in find_units(network):
            if units.name in kept:
                units.keep(kept[units.name], optimizer=None)
    load_model(network, folder / WEIGHTS_FILE)
    return network.eval()


def count_parameters(network: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
