"""A delivered model's tokenizer.json, read without transformers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from runner.core.errors import UserError

TOKENIZER_FILE, SETTINGS_FILE = "tokenizer.json", "tokenizer_config.json"
WITHOUT_TYPES = ("input_ids", "attention_mask")
WITH_TYPES = ("input_ids", "token_type_ids", "attention_mask")
# What each class of transformers gives, for a folder whose settings do not say it.
INPUT_NAMES = {
    "BertTokenizer": WITH_TYPES,
    "DebertaTokenizer": WITH_TYPES,
    "DebertaV2Tokenizer": WITH_TYPES,
    "CamembertTokenizer": WITHOUT_TYPES,
    "DistilBertTokenizer": WITHOUT_TYPES,
    "MPNetTokenizer": WITHOUT_TYPES,
    "RobertaTokenizer": WITHOUT_TYPES,
    "TokenizersBackend": WITHOUT_TYPES,
    "XLMRobertaTokenizer": WITHOUT_TYPES,
}
NO_LIMIT = 10**20  # transformers writes a larger length for none
ENCODING_FIELDS = {
    "input_ids": "ids",
    "token_type_ids": "type_ids",
    "attention_mask": "attention_mask",
    "offset_mapping": "offsets",
}


class Encodings(dict[str, Any]):
    """Each feature's rows, as transformers' BatchEncoding has them."""

    def __init__(self, encodings: Sequence[Any], names: Sequence[str]) -> None:
        super().__init__()
        self._encodings = encodings
        for name in names:
            self[name] = [getattr(encoding, ENCODING_FIELDS[name]) for encoding in encodings]

    def sequence_ids(self, row: int) -> list[int | None]:
        return list(self._encodings[row].sequence_ids)

    def word_ids(self, row: int) -> list[int | None]:
        return list(self._encodings[row].word_ids)


class FileTokenizer:
    """Has as much of transformers' interface as the predictors use."""

    is_fast = True

    @staticmethod
    def can_read(folder: Path) -> bool:
        """Whether the two files say all that transformers would do with a text."""
        try:
            settings = json.loads((folder / SETTINGS_FILE).read_bytes())
        except (OSError, ValueError):
            return False
        names = _input_names(settings)
        is_plain = bool(names) and set(names) <= set(WITH_TYPES) and "auto_map" not in settings
        # A tokenizer that was saved over a job's may leave the limit to the model's config.
        has_a_limit = settings.get("model_max_length", NO_LIMIT) < NO_LIMIT
        return (
            is_plain
            and has_a_limit
            and "pad_token" in settings
            and (folder / TOKENIZER_FILE).is_file()
        )

    def __init__(self, folder: Path) -> None:
        from tokenizers import Tokenizer

        settings = self.init_kwargs = json.loads((folder / SETTINGS_FILE).read_bytes())
        try:
            self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        except Exception as error:  # the library raises no narrower kind
            raise UserError(f"Cannot load the tokenizer in {folder}: {error}") from error
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = bool(settings.get("split_special_tokens"))
        self.model_input_names = _input_names(settings)
        self.model_max_length = settings["model_max_length"]
        self.padding_side = settings.get("padding_side", "right")
        self.vocab_size = self._tokenizer.get_vocab_size(with_added_tokens=False)
        added = self._tokenizer.get_added_tokens_decoder()
        self.all_special_ids = [index for index, token in added.items() if token.special]
        self.pad_token_id = self._id_of("pad_token")
        self.unk_token_id = self._id_of("unk_token")
        self.cls_token_id = self._id_of("cls_token")
        self.pad_token_type_id = 0
        truncation = self._tokenizer.truncation or {}
        self._truncation_side = truncation.get("direction", "right")

    def _id_of(self, role: str) -> int | None:
        token = self.init_kwargs.get(role)
        if isinstance(token, dict):
            token = token["content"]
        return self._tokenizer.token_to_id(token) if token else None

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def get_vocab(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def __call__(
        self,
        texts: Any,
        pairs: Any = None,
        *,
        truncation: bool | Literal["only_first"] = False,
        max_length: int | None = None,
        add_special_tokens: bool = True,
        return_offsets_mapping: bool = False,
        verbose: bool = True,
    ) -> dict[str, Any]:
        """Takes a text or a list of them, each with an optional second text."""
        is_one_row = isinstance(texts, str)
        if is_one_row:
            rows = [(texts, pairs) if pairs else texts]
        else:
            rows = list(zip(texts, pairs, strict=True)) if pairs else list(texts)
        if truncation:
            limit = max_length or self.model_max_length
            strategy = "longest_first" if truncation is True else truncation
            self._tokenizer.enable_truncation(
                limit, strategy=strategy, direction=self._truncation_side
            )
        else:
            self._tokenizer.no_truncation()
        names = list(self.model_input_names)
        if return_offsets_mapping:
            names.append("offset_mapping")
        encoded = Encodings(
            self._tokenizer.encode_batch(rows, add_special_tokens=add_special_tokens), names
        )
        return {name: values[0] for name, values in encoded.items()} if is_one_row else encoded


def _input_names(settings: dict[str, Any]) -> Sequence[str]:
    by_class = INPUT_NAMES.get(settings.get("tokenizer_class", ""), ())
    return list(settings.get("model_input_names") or by_class)
