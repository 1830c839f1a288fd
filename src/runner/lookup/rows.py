"""Tokenized rows as the student trains on them, and altered rows for its teacher to label."""

import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runner.plugins import Example

IDS = "input_ids"
# The chance of each way to alter a row: keep a phrase or a longer run of it, drop tokens, take in
# a run of another row, swap tokens for others of the data, or swap most for any of the vocabulary.
CHANCES = {"phrase": 0.8, "run": 0.1, "drop": 0.18, "splice": 0.16, "swap": 0.13, "noise": 0.03}
# A phrase costs the teacher little, and shows which words count. Long rows give more of them.
LONGEST_PHRASE = 8


@dataclass(frozen=True)
class Vocabulary:
    size: int
    special: frozenset[int]  # the ids that the tokenizer adds around a text
    unknown: int | None
    separator: int | None  # between a pair's texts. None: a row is one text

    @cached_property
    def is_special(self) -> np.ndarray:
        return np.isin(np.arange(self.size), list(self.special))

    def ordinary(self, ids: Sequence[int]) -> list[int]:
        """Returns the places of the tokens that come from the text."""
        return [place for place, token in enumerate(ids) if token not in self.special]


def with_places(row: Example, places: Collection[int]) -> Example:
    """Returns an unlabelled row that has only the tokens at these places."""
    features = {
        name: [values[place] for place in sorted(places)] if isinstance(values, list) else values
        for name, values in row.features.items()
    }
    return Example(features, len(places))


def single_token_rows(row: Example, vocabulary: Vocabulary, tokens: Sequence[int]) -> list[Example]:
    """Returns a row for each token alone. `row` shows where the special tokens go."""
    text = vocabulary.ordinary(row.features[IDS])
    frame = with_places(row, set(range(row.length)) - set(text[1:]))
    ids, place = frame.features[IDS], text[0]
    rows = []
    for token in tokens:
        # Some heads count their separators, so a special token gets the frame's own in its place.
        text_id = ids[place] if token in vocabulary.special else token
        features = frame.features | {IDS: [*ids[:place], text_id, *ids[place + 1 :]]}
        rows.append(Example(features, frame.length))
    return rows


def altered_rows(
    rows: Sequence[Example], vocabulary: Vocabulary, tokens: float, seed: int
) -> list[Example]:
    """Returns rows with about this many tokens in all.

    A teacher is sure of the rows that it was trained on. Its doubts show only on new ones.
    """
    generator, altered = np.random.default_rng(seed), []
    rows = [row for row in rows if vocabulary.ordinary(row.features[IDS])]
    if not rows:
        return []
    odds = np.array(list(CHANCES.values()))
    odds[0] *= max(statistics.fmean(row.length for row in rows) / LONGEST_PHRASE - 1, 0) ** 0.5
    while tokens > 0:
        row, other = (rows[number] for number in generator.integers(len(rows), size=2))
        way = generator.choice(list(CHANCES), p=odds / odds.sum())
        altered.append(_alter(way, row, other, vocabulary, generator))
        tokens -= altered[-1].length
    return altered


def _alter(
    way: str, row: Example, other: Example, vocabulary: Vocabulary, generator: np.random.Generator
) -> Example:
    ids, other_ids = np.array(row.features[IDS]), np.array(other.features[IDS])
    places = np.array(vocabulary.ordinary(row.features[IDS]))
    donated = other_ids[vocabulary.ordinary(other.features[IDS])]

    def run_of(values: np.ndarray, length: int) -> np.ndarray:
        start = generator.integers(len(values) - length + 1)
        return values[start : start + length]

    def some(lowest: float, highest: float) -> int:
        return max(round(len(places) * generator.uniform(lowest, highest)), 1)

    dropped: Collection[int] = ()
    match way:
        case "phrase":
            length = int(generator.integers(min(LONGEST_PHRASE, len(places)))) + 1
            dropped = set(places) - set(run_of(places, length))
        case "run":
            dropped = set(places) - set(run_of(places, some(0.3, 0.8)))
        case "drop":
            dropped = generator.choice(places, min(some(0.1, 0.5), len(places) - 1), False)
        case "splice":
            length = min(some(0.2, 0.6), len(donated))
            ids[run_of(places, length)] = run_of(donated, length)
        case "swap":
            chosen = generator.choice(places, some(0.1, 0.4), False)
            ids[chosen] = generator.choice(donated, len(chosen))
        case _:
            chosen = generator.choice(places, some(0.3, 0.9), False)
            drawn = generator.integers(vocabulary.size, size=len(chosen))
            ids[chosen] = np.where(np.isin(drawn, list(vocabulary.special)), ids[chosen], drawn)
    changed = Example(row.features | {IDS: ids.tolist()}, row.length)
    return with_places(changed, set(range(row.length)) - set(dropped))
