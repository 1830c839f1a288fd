"""Finds a checkpoint's files, in a folder or on the hub, and what identifies them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner import digests
from runner.config import ModelConfig
from runner.errors import UserError
from runner.hub import explain_failure, is_reachable

SMALL_FILES = ["*.json", "*.txt", "*.model"]
# In order of preference. transformers reads the second with torch's weights-only loader.
WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]
HEAD_COUNT_KEYS = (
    "num_attention_heads",
    "num_heads",
    "n_heads",
    "n_head",
    "encoder_attention_heads",
)


@dataclass(frozen=True)
class Checkpoint:
    name: str  # as the user gave it
    folder: Path
    digest: str  # the hub's commit, or a digest of a folder's files
    config: dict[str, Any]
    trust_remote_code: bool

    @property
    def model_type(self) -> str:
        return str(self.config["model_type"])

    @property
    def is_transformer(self) -> bool:
        return any(key in self.config for key in HEAD_COUNT_KEYS)

    @property
    def takes_waveforms(self) -> bool:
        return "conv_stride" in self.config and "num_conv_pos_embeddings" in self.config

    def has_architecture(self, suffix: str) -> bool:
        return any(name.endswith(suffix) for name in self.config.get("architectures") or ())


def find_checkpoint(model: ModelConfig, setting: str = "model.id") -> Checkpoint:
    is_local = Path(model.id).is_absolute()
    folder = Path(model.id) if is_local else _download(model, setting)
    try:
        config = json.loads((folder / "config.json").read_bytes())
        config["model_type"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(
            f"{model.id} is not a transformers checkpoint: it has no valid config.json with a "
            "model_type. Give the folder that save_pretrained wrote."
        ) from None
    if not (weights := _weights(folder)):
        raise UserError(f"{model.id} has no model.safetensors or pytorch_model.bin.")
    small = [file for pattern in [*SMALL_FILES, "*.py"] for file in folder.glob(pattern)]
    digest = digests.of_files([*small, *weights]) if is_local else folder.name
    return Checkpoint(model.id, folder, digest, config, model.trust_remote_code)


def _weights(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHT_FILES)), [])


def _download(model: ModelConfig, setting: str) -> Path:
    from huggingface_hub import snapshot_download

    small = SMALL_FILES + (["*.py"] if model.trust_remote_code else [])
    cached_only = not is_reachable(model.id, "model")
    try:
        for pattern in WEIGHT_FILES:
            folder = Path(
                snapshot_download(
                    model.id,
                    revision=model.revision,
                    allow_patterns=[*small, pattern],
                    ignore_patterns=["*/*"],
                    local_files_only=cached_only,
                )
            )
            if _weights(folder):
                break
    except Exception as error:
        raise explain_failure(error, f"the model {model.id}", f"{setting}=FOLDER") from error
    return folder
