"""Tokenized rows in flat arrays. As lists of numbers, a million rows would take gigabytes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from runner.data.text import Texts
from runner.plugins import Example

CHUNK_CHARACTERS = 200_000  # a tokenizer holds about 100 bytes for each


class TokenizedRows(Sequence[Example]):
    def __init__(self, tokenizer: Any, rows: Sequence[Texts], labels: Sequence[Any]) -> None:
        self._labels, self.cut = labels, 0  # `cut` rows were longer than the tokenizer allows
        limit, lengths = tokenizer.model_max_length, list[int]()
        parts = defaultdict[str, list[np.ndarray]](list)
        for chunk in _chunks(rows):
            encoded = tokenizer(*map(list, zip(*chunk, strict=True)), truncation=True)
            for name, values in encoded.items():
                flat = np.fromiter(chain.from_iterable(values), np.int32)
                parts[name].append(flat.astype(np.min_scalar_type(flat.max(initial=0))))
            for texts, ids in zip(chunk, encoded["input_ids"], strict=True):
                lengths.append(len(ids))
                if len(ids) == limit:
                    self.cut += len(tokenizer(*texts, verbose=False)["input_ids"]) > limit
        self._arrays = {name: np.concatenate(arrays) for name, arrays in parts.items()}
        self._starts = np.cumsum([0, *lengths])

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: Any) -> Any:
        row = range(len(self))[index]
        if isinstance(row, range):
            return [self[one] for one in row]
        start, end = self._starts[row : row + 2].tolist()
        features = {name: array[start:end].tolist() for name, array in self._arrays.items()}
        return Example(features, end - start, self._labels[row])


def _chunks(rows: Sequence[Texts]) -> Iterator[Sequence[Texts]]:
    start = size = 0
    for end, texts in enumerate(rows, 1):
        size += sum(map(len, texts))
        if size >= CHUNK_CHARACTERS or end == len(rows):
            yield rows[start:end]
            start, size = end, 0
