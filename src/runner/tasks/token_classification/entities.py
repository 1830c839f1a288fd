"""Entities in sequences of tags, and their precision, recall and F1, as conlleval counts them.

A tag's code is 0 for O, and otherwise `code(type, prefix)`. An entity's key stands at its first
word and holds its type and its length, so two entities are the same if their keys and places are.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from runner.plugins import Metric

PREFIXES = "OBIES"
OUTSIDE, BEGIN, INSIDE, END, SINGLE = range(len(PREFIXES))
UNTAGGED = -100  # a token that is not the first of its word, or is padding
LONGEST = 2**32


def code(kind: int, prefix: str) -> int:
    """`kind` numbers the entity types from 1."""
    return 0 if prefix == "O" else kind * len(PREFIXES) + PREFIXES.index(prefix)


def entity_keys(codes: np.ndarray, sentences: np.ndarray) -> np.ndarray:
    """Takes each word's code and the number of its sentence. IOB1, IOB2 and BIOES all work."""
    kinds, prefixes = np.divmod(codes.astype(np.int64), len(PREFIXES))
    is_entity = codes > 0
    continues = np.zeros(len(codes), bool)
    continues[1:] = (
        (sentences[1:] == sentences[:-1])
        & (kinds[1:] == kinds[:-1])
        & np.isin(prefixes[:-1], (BEGIN, INSIDE))
        & np.isin(prefixes[1:], (INSIDE, END))
    )
    starts = is_entity & ~continues
    keys = np.zeros(len(codes), np.int64)
    keys[starts] = kinds[starts] * LONGEST + np.bincount(starts.cumsum()[is_entity])[1:]
    return keys


def as_bioes(codes: np.ndarray) -> np.ndarray:
    """Returns a sentence's entities as BIOES, from which any other scheme follows word by word."""
    keys, result = entity_keys(codes, np.zeros(len(codes))), np.zeros(len(codes), np.int64)
    for start in np.flatnonzero(keys):
        kind, length = divmod(int(keys[start]), LONGEST)
        prefixes = "S" if length == 1 else f"B{'I' * (length - 2)}E"
        result[start : start + length] = [code(kind, prefix) for prefix in prefixes]
    return result


def spread_over_parts(codes: np.ndarray, continues: np.ndarray) -> np.ndarray:
    """Gives a word that `continues` the one before it that word's entity, whatever its own code."""
    if not continues.any():
        return codes
    keys = entity_keys(codes[~continues], np.zeros(np.count_nonzero(~continues)))
    starts, result = [*np.flatnonzero(~continues), len(codes)], np.zeros(len(codes), np.int64)
    for word in np.flatnonzero(keys):
        kind, length = divmod(int(keys[word]), LONGEST)
        result[starts[word] : starts[word + length]] = code(kind, "I")
        result[starts[word]] = code(kind, "B")
    return result


def of_kind(keys: np.ndarray, kind: int) -> np.ndarray:
    return np.where(keys // LONGEST == kind, keys, 0)


def _score(
    share: Callable[[int, int, int], float], predictions: np.ndarray, labels: np.ndarray
) -> float:
    """Takes keys by word, or codes by row and token, of which only the tagged tokens count."""
    if labels.ndim == 2:
        tagged = labels != UNTAGGED
        both = (predictions[:, : labels.shape[1]][tagged], labels[tagged])
        predictions, labels = (entity_keys(codes, tagged.nonzero()[0]) for codes in both)
    right = np.count_nonzero((predictions == labels) & (labels > 0))
    return share(int(right), int(np.count_nonzero(predictions)), int(np.count_nonzero(labels)))


def _metric(name: str, share: Callable[[int, int, int], float]) -> Metric:
    return Metric(name, partial(_score, share))


F1 = _metric("f1", lambda right, found, true: 2 * right / max(found + true, 1))
PRECISION = _metric("precision", lambda right, found, true: right / max(found, 1))
RECALL = _metric("recall", lambda right, found, true: right / max(true, 1))
# The F1 against the baseline's entities. Two models that both find none agree.
AGREEMENT = _metric(
    "agreement", lambda right, found, true: 2 * right / (found + true) if found + true else 1
)
