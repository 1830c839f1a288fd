"""What a task is told of the checkpoint that it loads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.plugins.registry import family_name


@dataclass(frozen=True)
class Adapter:
    weights: Path
    base: str | None  # a hub id or a folder
    base_revision: str | None
    architecture: str | None

    @property
    def folder(self) -> Path:
        return self.weights.parent


@dataclass(frozen=True)
class Checkpoint:
    name: str  # as the user gave it
    folder: Path  # has the tokenizer or preprocessor
    digest: str  # the hub's commit, or a digest of a folder's files
    config: dict[str, Any]
    trust_remote_code: bool
    state_dict: Path | None = None  # of a timm or torchvision model
    adapter: Adapter | None = None
    base_folder: Path | None = None  # has the weights, where an adapter came without them
    allows_unused_weights: bool = False
    notes: tuple[str, ...] = ()  # what was assumed in reading it
    outer_folder: Path | None = None  # where sentence-transformers keeps `folder` inside another
    ir_folder: Path | None = None  # set for a saved model, which has IR in place of weights

    @property
    def modules_folder(self) -> Path:
        """The folder that has sentence-transformers' modules.json, if there is one."""
        return self.outer_folder or self.folder

    @property
    def weights_folder(self) -> Path:
        return self.base_folder or self.folder

    @property
    def config_folder(self) -> Path:
        if self.adapter and (self.adapter.folder / "config.json").exists():
            return self.adapter.folder
        return self.weights_folder

    @property
    def model_type(self) -> str:
        return str(self.config["model_type"])

    @property
    def family_name(self) -> str:
        return family_name(self.model_type, str(self.config.get("architecture", "")))

    @property
    def takes_waveforms(self) -> bool:
        return "conv_stride" in self.config and "num_conv_pos_embeddings" in self.config

    def has_architecture(self, suffix: str) -> bool:
        return any(name.endswith(suffix) for name in self.config.get("architectures") or ())
