"""Puts a search model's texts through its chat template, as sentence-transformers does."""

from collections.abc import Mapping, Sequence
from typing import Any

PAIR_ROLES = ("query", "document")
MARKER = "\ue000"  # stands for a text. No template has this character


def takes_messages(encoder_settings: Mapping[str, Any]) -> bool:
    return "message" in (encoder_settings.get("modality_config") or ())


class ChatInput:
    """Is called like a tokenizer. Its columns are the prompts, the tasks, and one text or two."""

    def __init__(self, tokenizer: Any, encoder_settings: Mapping[str, Any]) -> None:
        self._tokenizer = tokenizer
        self._is_flat = encoder_settings["modality_config"]["message"].get("format") != "structured"
        self.model_max_length = tokenizer.model_max_length

    def __call__(
        self, *columns: Sequence[str], truncation: bool = False, verbose: bool = True
    ) -> dict[str, list[list[int]]]:
        rows = list(zip(*columns, strict=True))
        encoded = self._encode([self._render(*row) for row in rows], truncation)
        for ids, row in zip(encoded["input_ids"], rows, strict=True):
            # The model may read its last token, so a row that is cut keeps the template's end.
            if truncation and len(ids) == self.model_max_length:
                ending = self._render(*row[:-1], MARKER).rpartition(MARKER)[2]
                tokens = self._encode([ending], truncation)["input_ids"][0]
                ids[len(ids) - len(tokens) :] = tokens
        return encoded

    def _encode(self, texts: list[str], truncation: bool) -> dict[str, list[list[int]]]:
        options = {"add_special_tokens": False, "truncation": truncation, "verbose": False}
        return dict(self._tokenizer(texts, **options))

    def _render(self, prompt: str, task: str, *texts: str) -> str:
        turns = list(zip(PAIR_ROLES if texts[1:] else ["user"], texts, strict=True))
        messages = [
            {"role": role, "content": text if self._is_flat else [{"type": "text", "text": text}]}
            for role, text in [("system", prompt)] * bool(prompt) + turns
        ]
        options = {"task": task} if task in PAIR_ROLES else {}
        return str(self._tokenizer.apply_chat_template(messages, tokenize=False, **options))
