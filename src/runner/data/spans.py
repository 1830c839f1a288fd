"""Runs of words cut from training rows.

A teacher is sure of the rows that it was trained on, so its outputs there say little more than
the labels do. Parts of those rows are new to it, and being short they are cheap to train on.
"""

import random
from collections.abc import Collection, Sequence

from runner.data.text import Texts, identity
from runner.data.words import join_words, split_words

MIN_WORDS = 3
SHARE_OF_ROW = (0.2, 0.6)


def draw_spans(
    rows: Sequence[Texts], per_row: int, excluded: Collection[int], seed: int
) -> list[Texts]:
    """Returns up to `per_row` spans of each row, none a repeat and none in `excluded`."""
    generator = random.Random(seed)
    seen = {*excluded, *map(identity, rows)}
    spans = []
    for texts in rows:
        for _ in range(per_row):
            span = tuple(_span(text, generator) for text in texts)
            if identity(span) not in seen:
                seen.add(identity(span))
                spans.append(span)
    return spans


def _span(text: str, generator: random.Random) -> str:
    words = split_words(text)
    length = max(round(len(words) * generator.uniform(*SHARE_OF_ROW)), MIN_WORDS)
    start = generator.randint(0, max(len(words) - length, 0))
    return join_words(words[start : start + length])
