"""Seeded choices of rows."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)


def sample(items: Sequence[T], limit: int | None, seed: int) -> list[T]:
    if limit is None or limit >= len(items):
        return list(items)
    return [items[index] for index in sorted(random.Random(seed).sample(range(len(items)), limit))]


def sample_each_label(labels: Sequence[Hashable], limit: int, seed: int) -> list[int]:
    """Returns about `limit` row indices, in the labels' proportions and with every label."""
    places = defaultdict(list)
    for place, label in enumerate(labels):
        places[label].append(place)
    share = limit / len(labels)
    groups = (sample(group, math.ceil(len(group) * share), seed) for group in places.values())
    return sorted(place for group in groups for place in group)


def hold_out(labels: Mapping[Key, Hashable], fraction: float, seed: int) -> set[Key]:
    """Returns that share of each label's keys. A share below 1 leaves each label some keys."""
    if fraction == 1:
        return set(labels)
    sizes, keys_by_label = Counter(labels.values()), defaultdict(list)
    for key, label in labels.items():
        # Labels with one key each, as in a sample of ImageNet, are shared out together.
        keys_by_label[(label,) if sizes[label] > 1 else ()].append(key)
    held_out: set[Key] = set()
    for group in keys_by_label.values():
        count = min(max(round(len(group) * fraction), 1), len(group) - 1)
        held_out.update(sample(group, count, seed))
    return held_out
