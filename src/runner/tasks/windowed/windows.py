"""Covers a text that is too long for the model with overlapping windows of tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.core.errors import UserError
from runner.data.batching import chunks
from runner.tasks.windowed.token_offsets import Encoded, Spans, encode_with_offsets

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
    is_whole: bool  # one window has the very tokens that the tokenizer gives


def cover(
    tokenizer: Any,
    texts: Sequence[str],
    questions: Sequence[str] | None = None,
    words: Sequence[Spans | None] | None = None,
) -> Iterator[Covered]:
    """Yields each text's windows, of which there is at least one. Each repeats its question.

    `words` has the spans of each text's words, where the data gives them.
    """
    for rows in chunks(range(len(texts)), ROWS_AT_ONCE):
        some = [texts[row] for row in rows]
        asked = None if questions is None else [questions[row] for row in rows]
        given = [words[row] if words else None for row in rows]
        for encoded in encode_with_offsets(tokenizer, some, asked, given):
            yield _cover(encoded, int(asked is not None), tokenizer.model_max_length)


def _cover(encoded: Encoded, own: int, limit: int) -> Covered:
    """`own` says which of the row's texts is to be covered."""
    features, sources, offsets = encoded.features, encoded.sources, encoded.offsets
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
    is_whole = encoded.is_exact and len(windows[0].features["input_ids"]) == len(sources)
    spans = np.array([offsets[place] for place in text], np.int32).reshape(-1, 2)
    return Covered(spans, windows, is_whole)
