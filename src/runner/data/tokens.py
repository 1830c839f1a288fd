"""Tokenized rows in flat arrays. As lists of numbers, a million rows would take gigabytes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np

from runner.plugins import UNLABELLED, Example

CHUNK_CHARACTERS = 200_000  # a tokenizer holds about 100 bytes for each


class TokenizedRows(Sequence[Example]):
    def __init__(
        self, tokenizer: Any, rows: Sequence[Sequence[str]], labels: Sequence[Any] | None = None
    ) -> None:
        self._labels = [UNLABELLED] * len(rows) if labels is None else labels
        self.extras: dict[str, Sequence[int]] = {}  # more features, each with a number for each row
        self.cut_rows: list[int] = []  # those that were longer than the tokenizer allows
        limit, lengths = tokenizer.model_max_length, list[int]()
        parts = defaultdict[str, list[np.ndarray]](list)
        for chunk in _chunks(rows):
            encoded = tokenizer(*map(list, zip(*chunk, strict=True)), truncation=True)
            for name, values in encoded.items():
                flat = np.fromiter(chain.from_iterable(values), np.int32)
                parts[name].append(flat.astype(np.min_scalar_type(flat.max(initial=0))))
            sizes = list(map(len, encoded["input_ids"]))
            if full := [row for row, size in enumerate(sizes, len(lengths)) if size == limit]:
                texts = zip(*(rows[row] for row in full), strict=True)
                whole = tokenizer(*map(list, texts), verbose=False)["input_ids"]
                self.cut_rows += compress(full, (len(ids) > limit for ids in whole))
            lengths += sizes
        self._arrays = {name: np.concatenate(arrays) for name, arrays in parts.items()}
        self._starts = np.cumsum([0, *lengths])

    @property
    def cut(self) -> int:
        return len(self.cut_rows)

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: Any) -> Any:
        row = range(len(self))[index]
        if isinstance(row, range):
            return [self[one] for one in row]
        start, end = self._starts[row : row + 2].tolist()
        features = {name: array[start:end].tolist() for name, array in self._arrays.items()}
        features |= {name: values[row] for name, values in self.extras.items()}
        return Example(features, end - start, self._labels[row])


def _chunks(rows: Sequence[Sequence[str]]) -> Iterator[Sequence[Sequence[str]]]:
    """A tokenizer takes either texts or pairs in one call, so a chunk ends where that changes."""
    start = size = 0
    for end, texts in enumerate(rows, 1):
        size += sum(map(len, texts))
        if size >= CHUNK_CHARACTERS or end == len(rows) or len(rows[end]) != len(texts):
            yield rows[start:end]
            start, size = end, 0
