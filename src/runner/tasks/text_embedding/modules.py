"""An embedder as its sentence-transformers folder describes it, apart from the encoder."""

import json
import pickle
import re
import shutil
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from safetensors import SafetensorError

from runner.checkpoints import sentence_folder
from runner.checkpoints.sentence_folder import LIBRARY, Module, read_settings
from runner.core.errors import UnsupportedError
from runner.plugins import Checkpoint, Tensor
from runner.runtime.ports import library_of
from runner.tasks.text_embedding import pooling

USUAL_MODULES = [Module(f"{LIBRARY}models.Transformer", ""), Module(f"{LIBRARY}models.Pooling", "")]
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
UNSUPPORTED_SETTINGS = ("query_length", "document_length", "query_expansion", "processing_kwargs")
# These were trained with prompts that only their model cards mention.
E5_NAME = re.compile(r"\be5-(small|base|large)\b(?!.*instruct)", re.IGNORECASE)
E5_PROMPTS = {"query": "query: ", "document": "passage: "}
DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
    BadZipFile,
    SafetensorError,
    pickle.UnpicklingError,
)


class SentenceModules:
    def __init__(self, checkpoint: Checkpoint, hidden_size: int) -> None:
        self._folder, self._name = checkpoint.modules_folder, checkpoint.name
        self._settings = read_settings(self._folder / sentence_folder.SETTINGS_FILE)
        self.encoder_settings = sentence_folder.encoder_settings(checkpoint.folder)
        self.notes: list[str] = []
        self._modules = sentence_folder.read_modules(self._folder)
        if not self._modules:
            unless = ", unless its IR has an output sentence_embedding" * bool(checkpoint.ir_folder)
            self.notes.append(
                f"{self._name} lists no modules, so its tokens are mean-pooled{unless}."
            )
        self._pooling: dict[str, Any] = {
            "word_embedding_dimension": hidden_size,
            "pooling_mode_mean_tokens": True,
        }
        self.modes, self._layers = ["mean"], list[pooling.Layer]()
        self._load_modules(hidden_size)
        self.similarity = self._settings.get("similarity_fn_name") or "cosine"
        self._check_settings()
        self.saved_prompts = self._read_prompts()
        self.prompts = self._with_e5s_prompts(checkpoint)
        self.pools_prompt = bool(self._pooling.get("include_prompt", True))
        self.width = self._width(hidden_size)

    def vectors(self, states: Tensor, mask: Tensor, prompt_lengths: Tensor | None) -> Tensor:
        if states.ndim == 2:  # the saved model has pooled them
            return states
        counted = mask
        if prompt_lengths is not None:
            counted = mask * (mask.cumsum(1) > prompt_lengths[:, None])
        pooled = [pooling.pool(mode, states, mask, counted) for mode in self.modes]
        vectors = library_of(states).concatenate(pooled, 1)
        for layer in self._layers:
            vectors = layer(vectors)
        return vectors[:, : self._settings.get("truncate_dim")]

    def match_scores_of(self, baseline: "SentenceModules") -> None:
        """Takes the baseline's similarity, and gives unit vectors only if the baseline does."""
        self.similarity = baseline.similarity
        self._settings = self._settings | {"similarity_fn_name": baseline.similarity}
        modules = self._modules or USUAL_MODULES
        if self._normalizes and not baseline._normalizes:
            self._modules, self._layers = modules[:-1], self._layers[:-1]
        elif baseline._normalizes and not self._normalizes:
            self._modules = [*modules, Module(baseline._modules[-1].type, "")]
            self._layers = [*self._layers, baseline._layers[-1]]

    @property
    def lists_modules(self) -> bool:
        return bool(self._modules)

    @property
    def _normalizes(self) -> bool:
        return bool(self._modules) and self._modules[-1].kind == "Normalize"

    def save(self, folder: Path, max_length: int) -> None:
        """Writes what makes the encoder in this folder a SentenceTransformer."""
        listed = []
        for number, module in enumerate(self._modules or USUAL_MODULES):
            path = f"{number}_{module.kind}" if number else ""
            listed.append({"idx": number, "name": str(number), "path": path, "type": module.type})
            (folder / path).mkdir(exist_ok=True)
            for name in sentence_folder.MODULE_FILES if number and module.path else ():
                if (file := self._folder / module.path / name).is_file():
                    shutil.copyfile(file, folder / path / name)
        changed = dict(sorted(self.prompts.items() - self.saved_prompts.items()))
        settings = self._settings | {"prompts": (self._settings.get("prompts") or {}) | changed}
        # The default prompt may go by the name of one that has changed.
        if "default" in changed or settings.get("default_prompt_name") in changed:
            settings["prompts"]["default"] = self.prompts["default"]
            settings["default_prompt_name"] = "default"
        files = {
            sentence_folder.MODULES_FILE: listed,
            sentence_folder.SETTINGS_FILE: settings,
            sentence_folder.ENCODER_FILE: self.encoder_settings | {"max_seq_length": max_length},
            "1_Pooling/config.json": self._pooling,
        }
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content, indent=2) + "\n")

    def _load_modules(self, hidden_size: int) -> None:
        for number, module in enumerate(self._modules):
            folder = self._folder / module.path
            config = read_settings(folder / "config.json") if number and module.path else {}
            try:
                if (number, module.kind) == (1, "Pooling"):
                    if not config:
                        raise ValueError("its config.json is missing")
                    self._pooling, self.modes = config, pooling.pooling_modes(config)
                elif number > 1 and (layer := pooling.load_layer(module.kind, folder, config)):
                    self._layers.append(layer)
                    self._width(hidden_size)  # finds weights that are absent or of another size
                elif (number, module.kind) != (0, "Transformer"):
                    raise sentence_folder.unsupported(self._name, module)
            except DAMAGE as error:
                raise UnsupportedError(
                    f"The {module.kind} module of {self._name} ({module.path}) cannot be used: "
                    f"{str(error).partition(chr(10))[0]}."
                ) from error
        if len(self._modules) == 1:
            raise UnsupportedError(f"{self._name} has no Pooling module, so it gives no vectors.")

    def _width(self, hidden_size: int) -> int:
        states, mask = np.ones((1, 1, hidden_size), np.float32), np.ones((1, 1), np.int64)
        return int(self.vectors(states, mask, None).shape[1])

    def _check_settings(self) -> None:
        found = [name for name in UNSUPPORTED_SETTINGS if self.encoder_settings.get(name)]
        if (task := self.encoder_settings.get("transformer_task")) not in (
            None,
            "feature-extraction",
        ):
            found.append(f"transformer_task={task}")
        if self.similarity not in SIMILARITIES:
            found.append(f"similarity_fn_name={self.similarity}")
        if found:
            raise UnsupportedError(
                f"{self._name} has the sentence-transformers setting {found[0]}, which is not "
                "supported."
            )

    def _read_prompts(self) -> dict[str, str]:
        """Returns what encode_query, encode_document and encode put before a text."""
        saved = self._settings.get("prompts") or {}
        names = {"query": "query", "document": "document"}
        names["default"] = self._settings.get("default_prompt_name") or ""
        prompts = {role: saved.get(name) or "" for role, name in names.items()}
        unused = [name for name in saved if saved[name] and name not in ("query", "document")]
        if unused and not (prompts["query"] and prompts["document"]):
            self.notes.append(
                f"encode_query and encode_document do not apply the prompt(s) {', '.join(unused)} "
                f"of {self._name}. If your index has one, set model.query_prompt and "
                "model.document_prompt."
            )
        return prompts

    def _with_e5s_prompts(self, checkpoint: Checkpoint) -> dict[str, str]:
        names = f"{Path(checkpoint.name).name} {checkpoint.config.get('_name_or_path', '')}"
        if any((self._settings.get("prompts") or {}).values()) or not E5_NAME.search(names):
            return dict(self.saved_prompts)
        self.notes.append(f"{self._name} is an E5 model, so it gets E5's prompts.")
        return self.saved_prompts | E5_PROMPTS
