"""Tells text that is like the student's training rows from text that is not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner.lookup.rows import IDS, Vocabulary
from runner.plugins import Example

# A row counts as this many tokens longer, so that one odd token does not decide a short row.
ALLOWANCE = 2
MOST_UNSEEN = 0.3  # of a familiar row's tokens, however few rows the student has learned from
RESOLUTION = 1000  # sums of whole numbers are the same in any precision and any order


@dataclass(frozen=True)
class Familiarity:
    """A token has two kinds of oddness, each from 0 to 1: whether it is unseen, and its rarity.

    Rarity catches another language or gibberish, which the tokenizer spells in known pieces.
    """

    counts: np.ndarray  # for each token, the number of training rows that have it
    row_oddness: np.ndarray  # each training row's two means, as if that row were new

    @classmethod
    def of(cls, rows: Sequence[Example], vocabulary: Vocabulary) -> "Familiarity":
        tokens = [np.array(row.features[IDS]) for row in rows]
        counts = np.bincount(np.concatenate(list(map(np.unique, tokens))), None, vocabulary.size)
        if vocabulary.unknown is not None:
            counts[vocabulary.unknown] = 0
        if_new = _oddness(np.maximum(counts - 1, 0), len(rows))
        texts = (ids[~vocabulary.is_special[ids]] for ids in tokens)
        means = [if_new[ids].sum(0) / (len(ids) + ALLOWANCE) for ids in texts]
        return cls(counts, np.array(means))

    def tests(self, vocabulary: Vocabulary, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns three costs for each token, and the limits of a familiar row's three sums.

        About `share` of the rows that are like the training rows exceed a limit.
        """
        means = np.quantile(self.row_oddness, 1 - share / 2, axis=0)
        means = np.ceil(RESOLUTION * np.minimum(means, [MOST_UNSEEN, 1]))
        oddness = np.floor(RESOLUTION * _oddness(self.counts, len(self.row_oddness)))
        has_text = np.full(vocabulary.size, -1)
        costs = np.column_stack([oddness - means, has_text])
        costs[vocabulary.is_special] = 0
        return costs.astype(np.int32), np.array([*ALLOWANCE * means, -1], np.int32)


def _oddness(counts: np.ndarray, rows: int) -> np.ndarray:
    return np.column_stack([counts == 0, 1 - np.log1p(counts) / np.log1p(rows)])
