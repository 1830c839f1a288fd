"""Puts a search model's texts through its chat template, as sentence-transformers does."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

PAIR_ROLES = ("query", "document")
TASK_SETTINGS = ("transformer_task", "module_output_name")
FILLERS = ("0", "1 2 3 4")  # the library's own, so that both find the same ending


def takes_messages(encoder_settings: Mapping[str, Any]) -> bool:
    return "message" in (encoder_settings.get("modality_config") or ())


def without_messages(encoder_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that say what a module computes, for another model on plain text."""
    kept = {key: encoder_settings[key] for key in TASK_SETTINGS if key in encoder_settings}
    if text := (encoder_settings.get("modality_config") or {}).get("text"):
        kept["modality_config"] = {"text": text}
    return kept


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
                tokens = self._ending(row)[-len(ids) :]
                ids[len(ids) - len(tokens) :] = tokens
        return encoded

    def _ending(self, row: Sequence[str]) -> list[int]:
        """Returns the tokens with which the template ends, whatever the texts."""
        rendered = [self._render(*row[:2], *[filler] * len(row[2:])) for filler in FILLERS]
        one, other = self._encode(rendered, truncation=False)["input_ids"]
        pairs = zip(reversed(one), reversed(other), strict=False)
        count = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        return one[len(one) - count :] if count < min(len(one), len(other)) else []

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
