"""Covers a text that is too long for the model with overlapping windows of tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.core.errors import UserError
from runner.data.batching import chunks

MOST_OVERLAP, MOST_QUESTION_TOKENS = 128, 64
ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Window:
    features: dict[str, list[int]]
    position: int  # of the text's first token in this window
    start: int  # that token's index among all the text's tokens
    end: int


@dataclass(frozen=True)
class Covered:
    offsets: np.ndarray  # each of the text's tokens, as its first character and one past its last
    windows: list[Window]


def cover(
    tokenizer: Any, texts: Sequence[str], questions: Sequence[str] | None = None
) -> Iterator[Covered]:
    """Yields each text's windows, of which there is at least one. Each repeats its question."""
    if not tokenizer.is_fast:
        raise UserError(
            "This task needs a tokenizer that reports each token's characters. Add a "
            "tokenizer.json to the checkpoint."
        )
    for rows in chunks(range(len(texts)), ROWS_AT_ONCE):
        parts = [[part[row] for row in rows] for part in (questions, texts) if part is not None]
        encoded = tokenizer(*parts, return_offsets_mapping=True, truncation=False, verbose=False)
        offsets = encoded.pop("offset_mapping")
        for row in range(len(rows)):
            features = {name: values[row] for name, values in encoded.items()}
            sources = encoded.sequence_ids(row)
            yield _cover(
                features, sources, offsets[row], len(parts) - 1, tokenizer.model_max_length
            )


def _cover(
    features: dict[str, list[int]], sources: list[int | None], offsets: Any, own: int, limit: int
) -> Covered:
    """`sources` says which text each token is from, and `own` which of those is to be covered."""
    text = [place for place, source in enumerate(sources) if source == own]
    question = [place for place, source in enumerate(sources) if source not in (own, None)]
    dropped = {*text, *question[min(MOST_QUESTION_TOKENS, limit // 3) :]}
    frame = [place for place in range(len(sources)) if place not in dropped]
    position = sum(place < text[0] for place in frame) if text else len(frame)
    if (room := limit - len(frame)) < 2:
        raise UserError(f"A window of {limit} tokens has no room for text. Raise data.max_length.")
    overlap, windows = min(MOST_OVERLAP, room // 2), []
    for start in range(0, max(len(text) - overlap, 1), room - overlap):
        inner = text[start : start + room]
        places = [*frame[:position], *inner, *frame[position:]]
        chosen = {name: [values[place] for place in places] for name, values in features.items()}
        windows.append(Window(chosen, position, start, start + len(inner)))
    return Covered(np.array([offsets[place] for place in text], np.int32).reshape(-1, 2), windows)
