"""Runs of words cut from training rows.

A teacher is sure of the rows that it was trained on, so its outputs there say little more than
the labels do. Parts of those rows are new to it, and being short they are cheap to train on.
"""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from runner.data.text import Texts, identity

MIN_WORDS = 3
SHARE_OF_ROW = (0.2, 0.6)


@dataclass(frozen=True)
class Swaps:
    """A cut network forgets the words that it is not shown, and the training rows lack many."""

    share: float
    alike: Mapping[str, Sequence[str]]

    def apply(self, words: Sequence[str], generator: random.Random) -> list[str]:
        return [
            generator.choice(self.alike[word])
            if word in self.alike and generator.random() < self.share
            else word
            for word in words
        ]


def draw_spans(
    rows: Sequence[Texts],
    per_row: int,
    excluded: Collection[int],
    seed: int,
    swaps: Swaps | None = None,
) -> list[Texts]:
    """Up to `per_row` for each row. None repeats a row, another span or an `excluded` identity."""
    generator = random.Random(seed)
    seen = {*excluded, *map(identity, rows)}
    spans = []
    for texts in rows:
        for _ in range(per_row):
            span = tuple(_span(text, generator, swaps) for text in texts)
            if identity(span) not in seen:
                seen.add(identity(span))
                spans.append(span)
    return spans


def _span(text: str, generator: random.Random, swaps: Swaps | None) -> str:
    words = text.split()
    length = max(round(len(words) * generator.uniform(*SHARE_OF_ROW)), MIN_WORDS)
    start = generator.randint(0, max(len(words) - length, 0))
    words = words[start : start + length]
    return " ".join(swaps.apply(words, generator) if swaps else words)
