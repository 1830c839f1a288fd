"""The look-up student in torch: a table of tokens, a table of hashed bigrams, and a small head."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from runner.data.batching import chunks
from runner.lookup.rows import IDS, Vocabulary
from runner.plugins import Example

BIGRAMS, BIGRAM_WIDTH, HIDDEN = 65_536, 32, 512
BATCH_SIZE = 256
INT8_LIMIT = 127
TINY = 1e-6  # keeps the mean of an empty text finite


@dataclass(frozen=True)
class Bags:
    """A batch's tokens in one run. Each text of each row is a bag."""

    entries: torch.Tensor  # each token's row of the table
    bigrams: torch.Tensor
    bags: torch.Tensor
    count: int


class LookupNetwork(nn.Module):
    """Entry 0 of the table stands for every token that has none of its own."""

    def __init__(
        self, vocabulary: Vocabulary, tokens: np.ndarray, vectors: torch.Tensor, outputs: int
    ) -> None:
        super().__init__()
        self.vocabulary, width = vocabulary, vectors.shape[1]
        self.texts = 1 if vocabulary.separator is None else 2
        self.entry_of = np.zeros(vocabulary.size, np.int32)
        self.entry_of[tokens] = 1 + np.arange(len(tokens))
        # A bigram's bucket is a number of its first token's plus one of its second's. That needs
        # no product, which OpenVINO may compute in floats.
        halves = np.random.default_rng(0).integers(BIGRAMS // 2, size=(2, 1 + len(tokens)))
        self.as_first, self.as_second = halves.astype(np.int32)
        self.table = nn.Parameter(functional.pad(vectors, (0, 0, 1, 0)))
        self.log_weights = nn.Parameter(torch.zeros(1 + len(tokens), 1))
        self.bigrams = nn.Parameter(torch.zeros(BIGRAMS, BIGRAM_WIDTH))
        features = (2 * width + BIGRAM_WIDTH) * (1 if self.texts == 1 else 4)
        self.hidden, self.output = nn.Linear(features, HIDDEN), nn.Linear(HIDDEN, outputs)

    def bag(self, rows: Sequence[np.ndarray]) -> Bags:
        lengths, ids = list(map(len, rows)), np.concatenate(rows)
        starts, entries = np.cumsum([0, *lengths[:-1]]), self.entry_of[ids]
        before = np.roll(self.as_first[entries], 1)
        before[starts] = 0
        bags = np.repeat(np.arange(len(rows)) * self.texts, lengths)
        if self.texts == 2:
            is_separator = ids == self.vocabulary.separator
            passed = np.cumsum(is_separator) - is_separator
            bags += passed > np.repeat(passed[starts], lengths)
        return Bags(
            entries=torch.from_numpy(entries).long(),
            bigrams=torch.from_numpy(before + self.as_second[entries]).long(),
            bags=torch.from_numpy(bags).long(),
            count=len(rows) * self.texts,
        )

    def forward(self, bags: Bags, dropout: float = 0) -> torch.Tensor:
        # Each entry is looked up once, so that a step's gradient has few rows.
        entries, tokens = bags.entries.unique(return_inverse=True)
        vectors = functional.embedding(entries, self.table, sparse=True)
        weights = functional.embedding(entries, self.log_weights, sparse=True).exp()[tokens, 0]
        starts = torch.searchsorted(bags.bags, torch.arange(bags.count))

        def totals(values: torch.Tensor) -> torch.Tensor:
            return torch.zeros(bags.count).index_add(0, bags.bags, values)[:, None] + TINY

        sums = functional.embedding_bag(
            tokens, vectors, starts, mode="sum", per_sample_weights=weights
        )
        peaks = functional.embedding_bag(tokens, vectors, starts, mode="max").relu()
        bigrams = functional.embedding_bag(
            bags.bigrams, self.bigrams, starts, mode="sum", sparse=True
        )
        lengths = totals(torch.ones_like(weights))
        features = torch.cat([sums / totals(weights), peaks, bigrams / lengths.sqrt()], 1)
        if self.texts == 2:
            first, second = features[0::2], features[1::2]
            features = torch.cat([first, second, (first - second).abs(), first * second], 1)
        hidden = self.hidden(functional.dropout(features, dropout)).relu()
        return self.output(functional.dropout(hidden, dropout))

    @torch.no_grad()
    def logits(self, examples: Sequence[Example]) -> np.ndarray:
        ids = [np.array(example.features[IDS]) for example in examples]
        return torch.cat([self(self.bag(rows)) for rows in chunks(ids, BATCH_SIZE)]).numpy()

    @torch.no_grad()
    def round_tables(self) -> None:
        """Gives both tables the values that their int8 forms have."""
        for table in (self.table, self.bigrams):
            levels, scales = to_int8(table.numpy())
            table.copy_(torch.from_numpy(levels * scales))


def to_int8(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the levels, and a scale for each column."""
    scales = (np.abs(table).max(0) / INT8_LIMIT).clip(min=1e-6)
    return np.round(table / scales).astype(np.int8), scales.astype(np.float32)
