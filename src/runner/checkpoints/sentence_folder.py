"""The files by which sentence-transformers describes a model: its modules and its settings."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from runner.core.errors import UnsupportedError, UserError

MODULES_FILE = "modules.json"
SETTINGS_FILE = "config_sentence_transformers.json"
ENCODER_FILE = "sentence_bert_config.json"  # early releases named it after the architecture
MODULE_FILES = ("config.json", "model.safetensors", "pytorch_model.bin")
LIBRARY = "sentence_transformers."


@dataclass(frozen=True)
class Module:
    type: str  # its class, with the package
    path: str  # relative to the model's folder

    @property
    def kind(self) -> str:
        """The class's bare name, if it is one of the library's own."""
        return self.type.rpartition(".")[2] if self.type.startswith(LIBRARY) else self.type


def read_modules(folder: Path) -> list[Module]:
    """Returns no modules for a folder that lists none."""
    file = folder / MODULES_FILE
    try:
        listed = json.loads(file.read_bytes()) if file.exists() else []
        modules = [Module(str(one["type"]), str(one["path"])) for one in listed]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        raise UserError(f"{file} is not a list of modules. Save the model again.") from None
    for module in modules:
        if (path := PurePosixPath(module.path)).is_absolute() or ".." in path.parts:
            raise UserError(f"{file} has the path {module.path!r}, which leaves its folder.")
    return modules


def read_settings(file: Path) -> dict[str, Any]:
    """Returns no settings if there is no such file."""
    try:
        return {**json.loads(file.read_bytes())} if file.exists() else {}
    except (OSError, ValueError, TypeError, RecursionError):
        raise UserError(f"{file} is not a JSON object. Save the model again.") from None


def encoder_folder(folder: Path, name: str) -> Path:
    """Returns the folder that has the transformers model."""
    modules = read_modules(folder)
    if modules and modules[0].kind != "Transformer" and not (folder / "config.json").exists():
        raise unsupported(name, modules[0])
    return folder / modules[0].path if modules and modules[0].kind == "Transformer" else folder


def encoder_settings(folder: Path) -> dict[str, Any]:
    files = [folder / ENCODER_FILE, *sorted(folder.glob("sentence_*_config.json"))]
    return next(filter(None, map(read_settings, files)), {})


def module_files(folder: Path) -> list[list[Path]]:
    """Returns the files of each module that has a folder of its own."""
    folders = (folder / module.path for module in read_modules(folder) if module.path)
    return [[one / name for name in MODULE_FILES if (one / name).is_file()] for one in folders]


def unsupported(name: str, module: Module) -> UnsupportedError:
    return UnsupportedError(
        f"{name} has the sentence-transformers module {module.kind} ({module.path or '.'}), which "
        "is not supported there. An embedder must have a Transformer, then a Pooling, then any "
        "Dense, LayerNorm, Dropout and Normalize. A reranker has only a Transformer."
    )
