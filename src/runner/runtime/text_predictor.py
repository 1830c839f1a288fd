"""The tokenizer's part of every predictor whose model is a text encoder."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from runner.checkpoints import pretrained, tokenizers
from runner.core.errors import UserError
from runner.data.tokens import TokenizedRows
from runner.plugins import Checkpoint, Example, Inputs
from runner.runtime.file_tokenizer import FileTokenizer
from runner.runtime.predictor import Predictor, PredictorOptions
from runner.runtime.rows import TEXT_COLUMNS, texts_of

FOR_TRANSFORMERS = ("jinja2", "protobuf", "sacremoses", "sentencepiece")  # to load a tokenizer
REQUIREMENTS = (*FOR_TRANSFORMERS, "tokenizers")  # for serving
SHORTEST_SYNTHETIC_ROW = 4


class TextPredictor(Predictor):
    """A row is a text or a pair of texts, which the checkpoint's own tokenizer encodes."""

    rows_at_once = 16_384  # so that most batches of one length are full
    # The usual column names of each text in a row, and how many texts a row may have.
    text_columns: ClassVar[tuple[tuple[str, ...], ...]] = TEXT_COLUMNS
    text_counts: ClassVar[tuple[int, ...]] = (1, 2)

    def __init__(
        self,
        checkpoint: Checkpoint,
        options: PredictorOptions,
        own_limit: int | None = None,
        *,
        uses_chat_template: bool = False,
    ) -> None:
        """`own_limit` is the checkpoint's sequence length, if its tokenizer does not say it."""
        super().__init__(checkpoint, options)
        # transformers would import torch, which takes more memory than most delivered models.
        if self.origin and not uses_chat_template and FileTokenizer.can_read(checkpoint.folder):
            self.tokenizer: Any = FileTokenizer(checkpoint.folder)
            self.token_limit = int(self.tokenizer.model_max_length)
        else:
            self._load_with_transformers(own_limit)
        for key, length in options.lengths.items():
            if length > self.token_limit:
                raise UserError(f"{key} is {length}, but the model takes {self.token_limit}.")
        # Saved with the tokenizer, so that a deployment truncates rows to the same length.
        usual = min(own_limit or self.token_limit, self.token_limit)
        self.tokenizer.model_max_length = options.lengths.get("data.max_length", usual)

    def _load_with_transformers(self, own_limit: int | None) -> None:
        checkpoint = self.checkpoint
        # Padding must not come where the head reads, and XLNet's classifier reads the last token.
        is_classifier = self.export_task == "text-classification"
        side = "left" if is_classifier and checkpoint.model_type == "xlnet" else "right"
        self.tokenizer = tokenizers.load_fitting_tokenizer(checkpoint, padding_side=side)
        if self.tokenizer.pad_token is None:
            raise UserError(
                f"The tokenizer of {checkpoint.name} has no token to pad with. Set its pad_token, "
                "and save it again."
            )
        self.tokenizer.model_max_length = max(self.tokenizer.model_max_length, own_limit or 0)
        self.token_limit = tokenizers.token_limit(self.model_config, self.tokenizer)

    @cached_property
    def model_config(self) -> Any:
        """transformers' config, which a saved model does not need to answer."""
        return pretrained.load_config(self.checkpoint)

    @property
    def max_length(self) -> int:
        """The number of tokens to which a row is truncated."""
        return int(self.tokenizer.model_max_length)

    @property
    def takes_pairs(self) -> bool:
        return 2 in self._own_text_counts

    @property
    def _own_text_counts(self) -> tuple[int, ...]:
        in_its_job = self.origin.texts_per_row if self.origin else None
        return (in_its_job,) if in_its_job and in_its_job in self.text_counts else self.text_counts

    def read_row(self, row: Any) -> Any:
        counts, columns = self._own_text_counts, self.text_columns
        if self.origin:
            own = map(self.origin.settings.get, ("data.text_column", "data.text_pair_column"))
            pairs = zip(own, columns, strict=False)
            columns = tuple((name, *usual) if name else usual for name, usual in pairs)
        return texts_of(row, counts, columns)

    def encode(self, rows: Sequence[Any]) -> Sequence[Example]:
        return self.tokenize(rows)

    def tokenize(
        self,
        rows: Sequence[Sequence[str]],
        labels: Sequence[Any] | None = None,
        tokenizer: Any = None,
    ) -> TokenizedRows:
        """Each row is a tuple of texts. `tokenizer` stands in for the predictor's own."""
        examples = TokenizedRows(tokenizer or self.tokenizer, rows, labels)
        self.truncated_rows += examples.cut
        return examples

    def collate(self, examples: Sequence[Example]) -> Inputs:
        return self._padded(examples, max(example.length for example in examples))

    def collate_in_few_shapes(self, examples: Sequence[Example]) -> Inputs:
        longest = max(example.length for example in examples)
        step = 2 ** max(longest.bit_length() - 3, 2)  # four lengths for each doubling
        length = min(longest + -longest % step, self.token_limit)
        return self._padded(examples, max(length, longest))

    def _padded(self, examples: Sequence[Example], length: int) -> Inputs:
        tokenizer = self.tokenizer
        fillers = {
            "input_ids": tokenizer.pad_token_id,
            "token_type_ids": tokenizer.pad_token_type_id,
        }
        rows = [example.features for example in examples]
        inputs = {}
        for name, first in rows[0].items():
            values = [row[name] for row in rows]
            if isinstance(first, list):
                filler = fillers.get(name, 0)
                values = [_pad(row, length, filler, tokenizer.padding_side) for row in values]
            inputs[name] = np.array(values, np.int64)
        return inputs

    def hidden_lengths(self, examples: Sequence[Example]) -> list[int]:
        return [example.length for example in examples]

    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        tokenizer, length = self.tokenizer, min(length, self.token_limit)
        words = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.all_special_ids)
        kept_ids = list({*tokenizer.all_special_ids} - {tokenizer.unk_token_id})
        generator = np.random.default_rng([batch_size, length])
        # BART's head needs as many separators in each row of a batch.
        has_pairs = not getattr(self.model_config, "is_encoder_decoder", False)
        examples = []
        for row in range(batch_size):
            size = max(length // (row + 1), SHORTEST_SYNTHETIC_ROW) if padded else length
            # Real text first, for the special tokens and the segments to be in their places.
            text = " ".join(["a"] * size)
            pair = text if has_pairs and row % 2 and size > 6 else None
            features = dict(tokenizer(text, pair, truncation=True, max_length=size))
            ids = np.array(features["input_ids"])
            ids = np.where(np.isin(ids, kept_ids), ids, generator.choice(words, len(ids)))
            examples.append(Example(features | {"input_ids": ids.tolist()}, len(ids)))
        return self.collate(examples)

    def padding_config(self) -> dict[str, Any]:
        """Returns what the model's config lacks for its head to tell padding from text."""
        if getattr(self.model_config, "pad_token_id", None) is None:
            return {"pad_token_id": self.tokenizer.pad_token_id}
        return {}

    def save(self, folder: Path) -> None:
        # Otherwise only the tokenizer's class would say whether it gives token types.
        self.tokenizer.init_kwargs["model_input_names"] = self.tokenizer.model_input_names
        tokenizers.save_tokenizer(self.tokenizer, folder, truncates=True)


def _pad(row: list[int], length: int, filler: int, side: str) -> list[int]:
    padding = [filler] * (length - len(row))
    return padding + row if side == "left" else row + padding
