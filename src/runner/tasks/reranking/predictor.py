"""Gives a query and a passage their logit, as `CrossEncoder` does before its activation."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runner.checkpoints import sentence_folder
from runner.config import DataConfig
from runner.data.requests import Requests, open_texts, pair_requests
from runner.data.retrieval import columns
from runner.data.text import Texts
from runner.data.tokens import TokenizedRows
from runner.plugins import Checkpoint
from runner.runtime.predictor import Answer, LabelLogits, PredictorOptions, Serving
from runner.runtime.text_predictor import REQUIREMENTS
from runner.tasks.retrieval.chat_input import without_messages
from runner.tasks.retrieval.predictor import RetrievalPredictor
from runner.tasks.supervised.predictor import NamedOutputs

ACTIVATION = "activation_fn"  # in sentence-transformers' settings
ONLY_FOR_TORCH = "keep_in_fp32_modules"  # with this setting, CrossEncoder refuses OpenVINO
QUERY_TOKENS = 64  # for which a passage leaves room, or a third of a short row


class Reranker(RetrievalPredictor, NamedOutputs):
    export_task = "text-classification"
    text_columns = (columns.QUERY, columns.PASSAGE)
    text_counts = (2,)
    serving = Serving("string", {"score": 0.5}, REQUIREMENTS, {"score": "prediction"}, "reranker")

    def __init__(self, checkpoint: Checkpoint, options: PredictorOptions) -> None:
        super().__init__(checkpoint, options)
        folder = checkpoint.modules_folder
        self._modules = sentence_folder.read_modules(folder)
        self._settings = sentence_folder.read_settings(folder / sentence_folder.SETTINGS_FILE)
        self._settings.pop(ONLY_FOR_TORCH, None)
        prompts = self._settings.get("prompts") or {}
        self._prompt = self._in_its_case(
            prompts.get(self._settings.get("default_prompt_name")) or ""
        )

    def take_activation_of(self, baseline: "Reranker") -> None:
        """A student learns the baseline's logits, so it needs the baseline's activation too."""
        self._settings.pop(ACTIVATION, None)
        if baseline._modules and ACTIVATION in baseline._settings:
            # CrossEncoder reads the settings only if they say that they are its own.
            self._settings["model_type"] = "CrossEncoder"
            self._settings[ACTIVATION] = baseline._settings[ACTIVATION]
            if not self._modules:
                self._modules = baseline._modules
                self.encoder_settings = without_messages(baseline.encoder_settings)

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        table = open_texts(path, data, columns.ALL_NAMES)
        return pair_requests(table, data, columns.QUERY, columns.PASSAGE)

    def encode(self, rows: Sequence[Texts]) -> TokenizedRows:
        pairs = [(self._in_its_case(query), self._in_its_case(text)) for query, text in rows]
        if self._chat:
            return self.tokenize(
                [(self._prompt, "", *pair) for pair in pairs], tokenizer=self._chat
            )
        return self.tokenize([(self._prompt + query, text) for query, text in pairs])

    def reserved_tokens(self) -> int:
        query = min(QUERY_TOKENS, self.max_length // 3)
        return int(self.encode([("a", "a")])[0].length + query)

    def label_logits(self, logits: np.ndarray) -> LabelLogits:
        return LabelLogits(self.labels, logits[:, :1], "sigmoid")

    def decode(self, logits: np.ndarray) -> list[Answer]:
        return [{"prediction": logit} for logit in logits[:, 0].tolist()]

    def save(self, folder: Path) -> None:
        """Also keeps the files that tell CrossEncoder its activation, prompt and length."""
        super().save(folder)
        if not self._modules:
            return
        files = {
            sentence_folder.MODULES_FILE: [
                {"idx": 0, "name": "0", "path": "", "type": self._modules[0].type}
            ],
            sentence_folder.SETTINGS_FILE: self._settings,
            sentence_folder.ENCODER_FILE: self.encoder_settings
            | {"max_seq_length": self.max_length},
        }
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content, indent=2) + "\n")
