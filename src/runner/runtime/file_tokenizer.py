"""A delivered model's tokenizer.json, read without transformers, whose tokenizers import torch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

TOKENIZER_FILE = "tokenizer.json"


class FileTokenizer:
    """Has as much of transformers' interface as it takes to encode single texts without padding."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._truncation = self._tokenizer.truncation
        self.model_max_length = self._truncation["max_length"]
        added = self._tokenizer.get_added_tokens_decoder()
        self.all_special_ids = [index for index, token in added.items() if token.special]
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        self._tokenizer.encode_special_tokens = bool(settings.get("split_special_tokens"))

    def __call__(
        self, texts: str | Sequence[str], truncation: bool = False, verbose: bool = True
    ) -> dict[str, Any]:
        if isinstance(texts, str):
            return {name: rows[0] for name, rows in self([texts], truncation).items()}
        if truncation:
            self._tokenizer.enable_truncation(**self._truncation)
        else:
            self._tokenizer.no_truncation()
        encodings = self._tokenizer.encode_batch(list(texts))
        return {
            "input_ids": [encoding.ids for encoding in encodings],
            "token_type_ids": [encoding.type_ids for encoding in encodings],
            "attention_mask": [encoding.attention_mask for encoding in encodings],
        }
