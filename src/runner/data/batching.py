"""Batches of rows of like length, so that little work is spent on padding."""

import itertools
import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

# Rows are sorted within pools of this many batches. Larger pools pad less and shuffle less.
BATCHES_IN_A_POOL = 50


def shuffled_batches(
    lengths: Sequence[int], batch_size: int, generator: random.Random
) -> list[list[int]]:
    rows = generator.sample(range(len(lengths)), len(lengths))
    batches = []
    for pool in chunks(rows, batch_size * BATCHES_IN_A_POOL):
        batches += chunks(sorted(pool, key=lengths.__getitem__), batch_size)
    generator.shuffle(batches)
    return batches


def unpadded_batches(lengths: Sequence[int], batch_size: int) -> list[list[int]]:
    """Only rows of one length share a batch, so that each gives what it would give alone."""
    rows = sorted(range(len(lengths)), key=lengths.__getitem__)
    groups = itertools.groupby(rows, key=lengths.__getitem__)
    return [batch for _, group in groups for batch in chunks(list(group), batch_size)]


def chunks(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]
