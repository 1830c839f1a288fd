"""Finds a checkpoint's files, in a folder or on a hub, and what identifies them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner import digests
from runner.config import ModelConfig
from runner.errors import UserError
from runner.hub import explain_failure, is_reachable
from runner.models.vision.description import SOURCES, Description

SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
# In order of preference. transformers reads the second with torch's weights-only loader.
WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]


@dataclass(frozen=True)
class Checkpoint:
    name: str  # as the user gave it
    folder: Path
    digest: str  # the hub's commit, or a digest of a folder's files
    config: dict[str, Any]
    trust_remote_code: bool
    state_dict: Path | None = None  # of a timm or torchvision model

    @property
    def description(self) -> Description | None:
        """None for a transformers model."""
        return Description.from_json(self.config) if self.state_dict else None

    @property
    def model_type(self) -> str:
        return str(self.config["model_type"])

    @property
    def takes_waveforms(self) -> bool:
        return "conv_stride" in self.config and "num_conv_pos_embeddings" in self.config

    def has_architecture(self, suffix: str) -> bool:
        return any(name.endswith(suffix) for name in self.config.get("architectures") or ())


def find_checkpoint(model: ModelConfig, setting: str = "model.id") -> Checkpoint:
    if named := _library_model(model):
        return _from_library(model, *named, setting)
    is_local = Path(model.id).is_absolute()
    folder = Path(model.id) if is_local else _download(model, setting)
    try:
        config = json.loads((folder / "config.json").read_bytes())
        description = None if "model_type" in config else _from_timm_config(config)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UserError(
            f"{model.id} is not a transformers or timm checkpoint: it has no valid config.json "
            "with a model_type or an architecture. Give the folder that save_pretrained wrote."
        ) from None
    if model.weights:
        if description is None:
            raise UserError(
                f"model.weights is for timm and torchvision, and {model.id} is a transformers "
                "model. Save yours with save_pretrained, and give its folder as model.id."
            )
        return _with_own_weights(model, description, model.weights)
    if not (weights := _weights(folder)):
        raise UserError(f"{model.id} has no model.safetensors or pytorch_model.bin.")
    small = [file for pattern in [*SMALL_FILES, "*.py"] for file in folder.glob(pattern)]
    digest = digests.of_files([*small, *weights]) if is_local else folder.name
    if description:
        return Checkpoint(model.id, folder, digest, description.to_json(), False, weights[0])
    return Checkpoint(model.id, folder, digest, config, model.trust_remote_code)


def _from_timm_config(config: dict[str, Any]) -> Description:
    from runner.models.vision import timm_source

    return timm_source.from_config(config)


def _library_model(model: ModelConfig) -> tuple[str, str] | None:
    """The library whose list of models has this id, and its name there."""
    owner, _, name = model.id.rpartition("/")
    if owner in SOURCES:
        return owner, name
    if owner or Path(model.id).is_absolute() or model.source == "transformers":
        return None
    if model.source:
        return model.source, name
    from runner.models.vision.classifier import library

    # Some old hub ids have no owner either.
    sources = [source for source in SOURCES if library(source).knows(name)]
    if len(sources) > 1:
        raise UserError(
            f"Both timm and torchvision have a {name}, and their preprocessing differs. Say "
            f"timm/{name} or torchvision/{name}."
        )
    return (sources[0], name) if sources else None


def _from_library(model: ModelConfig, source: str, name: str, setting: str) -> Checkpoint:
    from runner.models.vision.classifier import library

    description, origin = library(source).describe(name)
    if model.weights:
        return _with_own_weights(model, description, model.weights)
    if source == "torchvision":
        if model.revision:
            raise UserError(
                f"torchvision has no revisions. Name its weights: {name}.IMAGENET1K_V1."
            )
        return _in_one_file(model, description, library(source).download(origin, model.id))
    if not origin:
        raise UserError(f"timm has no pretrained {name} on the hub. Give model.weights=FILE.")
    local = "model.weights=FILE" if setting == "model.id" else None
    folder = _download(model.model_copy(update={"id": origin}), setting, local)
    if not (weights := _weights(folder)):
        raise UserError(f"{origin} has no weights in timm's format. Give model.weights=FILE.")
    digest = digests.of_values(folder.name, description.to_json())
    return Checkpoint(model.id, folder, digest, description.to_json(), False, weights[0])


def _with_own_weights(model: ModelConfig, description: Description, file: Path) -> Checkpoint:
    from runner.models.vision.classifier import fitted_to

    return _in_one_file(model, fitted_to(description, file), file)


def _in_one_file(model: ModelConfig, description: Description, file: Path) -> Checkpoint:
    digest = digests.of_values(digests.of_files([file]), description.to_json())
    return Checkpoint(model.id, file.parent, digest, description.to_json(), False, file)


def _weights(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHT_FILES)), [])


def _download(model: ModelConfig, setting: str, local_setting: str | None = None) -> Path:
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
        local_setting = local_setting or f"{setting}=FOLDER"
        raise explain_failure(error, f"the model {model.id}", local_setting) from error
    return folder
