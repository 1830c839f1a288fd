"""The tokenizer's part of every task whose model is a text encoder."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.batching import read_outputs
from runner.data.tokens import TokenizedRows
from runner.plugins import Checkpoint, Example, Inputs, Task

REQUIREMENTS = ("jinja2", "protobuf", "sacremoses", "sentencepiece", "tokenizers")  # for serving
CHECKED_AMONG = 200  # rows


class Tokenized(Task):
    rows_at_once: ClassVar[int] = 16_384  # so that most batches of one length are full
    _checkpoint: Checkpoint
    _reporter: Reporter

    def _load_preprocessor(self, lengths: Mapping[str, int], own_limit: int | None = None) -> None:
        """`own_limit` is the checkpoint's sequence length, if its tokenizer does not say it."""
        from runner.checkpoints import pretrained, tokenizers

        self._model_config = pretrained.load_config(self._checkpoint)

        # Padding must not come where the head reads, and XLNet's classifier reads the last token.
        is_classifier = self.export_task == "text-classification"
        side = "left" if is_classifier and self._checkpoint.model_type == "xlnet" else "right"
        self._tokenizer = tokenizers.load_fitting_tokenizer(self._checkpoint, padding_side=side)
        if self._tokenizer.pad_token is None:
            raise UserError(
                f"The tokenizer of {self._checkpoint.name} has no token to pad with. Set its "
                "pad_token, and save it again."
            )
        self._tokenizer.model_max_length = max(self._tokenizer.model_max_length, own_limit or 0)
        self._token_limit = tokenizers.token_limit(self._model_config, self._tokenizer)
        for key, length in lengths.items():
            if length > self._token_limit:
                raise UserError(f"{key} is {length}, but the model takes {self._token_limit}.")
        # Saved with the tokenizer, so that a deployment truncates rows to the same length.
        usual = min(own_limit or self._token_limit, self._token_limit)
        self._tokenizer.model_max_length = lengths.get("data.max_length", usual)

    def _tokenize(self, rows: Sequence[Sequence[str]], tokenizer: Any = None) -> TokenizedRows:
        examples = TokenizedRows(tokenizer or self._tokenizer, rows)
        self.truncated_rows += examples.cut
        return examples

    def _own_outputs(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """Runs the torch network on each row alone."""
        from runner.networks.calling import logits

        network, batches = self.load_network(), (self.collate([one]) for one in examples)
        outputs = ((logits(network, one, self.output_names), one) for one in batches)
        return [read_outputs(self, *pair)[0] for pair in outputs]

    def _check_in_transformers(
        self, auto_class: str, rows: Sequence[Sequence[str]], examples: Sequence[Example]
    ) -> None:
        """A new head has nothing to compare. An adapter is checked as it is merged."""
        from runner.checkpoints import source_library

        if self.needs_new_head or self._checkpoint.adapter or not rows:
            return
        ours, limit = self._own_outputs(examples), self._tokenizer.model_max_length
        with self._unless_its_library_fails("transformers"):
            theirs = source_library.transformers_outputs(
                self._checkpoint, auto_class, self.output_names, rows, limit
            )
            source_library.require_same(ours, theirs, self._checkpoint.name, "transformers")

    @contextmanager
    def _unless_its_library_fails(self, library: str) -> Iterator[None]:
        """We load some folders that their own library does not, such as one with a wrong config."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200]
            self._reporter.note(f"{library} cannot run this checkpoint to compare with: {reason}")

    def _padding_config(self) -> dict[str, Any]:
        """Returns what the model's config lacks for its head to tell padding from text."""
        is_unset = getattr(self._model_config, "pad_token_id", None) is None
        return {"pad_token_id": self._tokenizer.pad_token_id} if is_unset else {}

    def save_preprocessor(self, folder: Path) -> None:
        from runner.checkpoints.tokenizers import save_tokenizer

        save_tokenizer(self._tokenizer, folder, truncates=True)

    def collate(self, examples: Sequence[Example]) -> Inputs:
        features = [example.features for example in examples]
        if "attention_mask" in features[0] and len({example.length for example in examples}) == 1:
            # The tokenizer would take ten times as long to find that there is nothing to pad.
            return {name: np.array([one[name] for one in features]) for name in features[0]}
        return dict(self._tokenizer.pad(features, return_tensors="np"))

    def collate_in_few_shapes(self, examples: Sequence[Example]) -> Inputs:
        longest = max(example.length for example in examples)
        step = 2 ** max(longest.bit_length() - 3, 2)  # four lengths for each doubling
        length = max(min(longest + -longest % step, self._token_limit), longest)
        features = [example.features for example in examples]
        return dict(self._tokenizer.pad(features, "max_length", length, return_tensors="np"))

    def hidden_lengths(self, examples: Sequence[Example]) -> list[int]:
        return [example.length for example in examples]

    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        tokenizer, length = self._tokenizer, min(length, self._token_limit)
        words = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.all_special_ids)
        generator = np.random.default_rng([batch_size, length])
        # BART's head needs as many separators in each row of a batch.
        has_pairs = not getattr(self._model_config, "is_encoder_decoder", False)
        examples = []
        for row in range(batch_size):
            size = max(length // (row + 1), 4) if padded else length
            # Real text first, for the special tokens and the segments to be in their places.
            text = " ".join(["a"] * size)
            pair = text if has_pairs and row % 2 and size > 6 else None
            features = dict(tokenizer(text, pair, truncation=True, max_length=size))
            ids = np.array(features["input_ids"])
            is_word = ~np.isin(ids, list({*tokenizer.all_special_ids} - {tokenizer.unk_token_id}))
            ids = np.where(is_word, generator.choice(words, len(ids)), ids)
            examples.append(Example(features | {"input_ids": ids.tolist()}, len(ids)))
        return self.collate(examples)


def rows_to_check(lengths: Sequence[int]) -> list[int]:
    """Returns the first row and the longest, which shows how a row is truncated."""
    return sorted({0, int(np.argmax(lengths[:CHECKED_AMONG]))}) if lengths else []


def request_texts(row: Sequence[Any], most: int) -> tuple[str, ...]:
    if not 1 <= len(row) <= most or not all(isinstance(cell, str) for cell in row):
        wanted = "one text or two" if most > 1 else "one text"
        raise UserError(f'Each row should be {wanted}: {{"inputs": ["..."]}}.')
    return tuple(map(str, row))
