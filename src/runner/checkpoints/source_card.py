"""What a checkpoint's own model card says of it."""

from contextlib import suppress
from typing import Any

import yaml

from runner.plugins import Checkpoint

CARD_FILE = "README.md"
LICENCE_KEYS = ("license", "license_name", "license_link")


def read_header(checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns the card's YAML header, or nothing if there is none that can be read."""
    from huggingface_hub.repocard import metadata_load

    folder = checkpoint.adapter.folder if checkpoint.adapter else checkpoint.modules_folder
    if (folder / "config.json").exists() or checkpoint.adapter:  # and not just a file of weights
        with suppress(OSError, ValueError, RecursionError, yaml.YAMLError):
            return metadata_load(folder / CARD_FILE) or {}
    return {}


def licence_of(checkpoint: Checkpoint) -> dict[str, str]:
    header = read_header(checkpoint)
    licence = {}
    for key in LICENCE_KEYS:
        value = header.get(key)
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if isinstance(value, str):
            licence[key] = value
    return licence
