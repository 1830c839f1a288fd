"""Reads the config.json of a checkpoint or a saved model."""

import json
from pathlib import Path
from typing import Any

from runner.checkpoints.vision.description import SOURCES, Description
from runner.core.errors import UserError


def read_config(name: str, folder: Path) -> tuple[dict[str, Any], Description | None]:
    """Returns its values and, for a timm or torchvision model, what they describe."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if config.get("model_type") in SOURCES and "preprocessing" in config:  # a job saved it
            return config, Description.from_json(config)
        if "model_type" in config:
            return config, None
        if "architecture" not in config:
            raise KeyError("architecture")
        from runner.checkpoints.vision import timm_source

        return config, timm_source.from_config(config)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UserError(
            f"{name} is not a transformers or timm checkpoint: it has no valid config.json "
            "with a model_type or an architecture. Give the folder that save_pretrained wrote."
        ) from None
