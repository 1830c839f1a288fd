"""Tokenizes texts, and finds the characters that each token stands for."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

Spans = Sequence[tuple[int, int]]


class Encoded(NamedTuple):
    features: dict[str, list[int]]
    sources: list[int | None]  # the text that each token is from, or None for a special token
    offsets: Spans  # right only for the tokens of the last text
    is_exact: bool  # the tokenizer got the text whole


def encode_with_offsets(
    tokenizer: Any,
    texts: Sequence[str],
    questions: Sequence[str] | None,
    words: Sequence[Spans | None],
) -> Iterator[Encoded]:
    if not tokenizer.is_fast:
        for row, text in enumerate(texts):
            yield _word_by_word(tokenizer, text, questions[row] if questions else None, words[row])
        return
    parts = [list(part) for part in (questions, texts) if part is not None]
    encoded = tokenizer(*parts, return_offsets_mapping=True, truncation=False, verbose=False)
    offsets = encoded.pop("offset_mapping")
    for row, text in enumerate(texts):
        sources, spans = encoded.sequence_ids(row), list(offsets[row])
        own = [place for place, source in enumerate(sources) if source == len(parts) - 1]
        _repair(text, spans, own, encoded.word_ids(row))
        yield Encoded({name: rows[row] for name, rows in encoded.items()}, sources, spans, True)


def _repair(text: str, spans: list[tuple[int, int]], own: list[int], word_ids: list[Any]) -> None:
    covered = 0
    for place in own:
        start, end = spans[place]
        # A tokenizer that trims a space which it added itself cuts off the word's first letter.
        if start > covered and unicodedata.category(text[start - 1])[0] in "LNPS":
            spans[place] = start - 1, end
        covered = end
    for place in reversed(own[:-1]):
        # A word's space may be a token of its own, and taggers are trained on that one.
        if word_ids[place] == word_ids[place + 1] and not text[slice(*spans[place])].strip():
            spans[place] = spans[place + 1]


def _word_by_word(tokenizer: Any, text: str, question: str | None, words: Spans | None) -> Encoded:
    """A tokenizer in pure Python reports no offsets, so each token gets those of its word."""
    ids, spans = [], []
    for start, end in words or _own_words(tokenizer, text):
        pieces = tokenizer.encode(text[start:end], add_special_tokens=False, verbose=False)
        ids += pieces
        spans += [(start, end)] * len(pieces)
    parts = [ids]
    if question is not None:
        parts.insert(0, tokenizer.encode(question, add_special_tokens=False, verbose=False))
    features = dict(
        tokenizer.prepare_for_model(*parts, return_special_tokens_mask=True, verbose=False)
    )
    origins = [(source, (0, 0)) for source, part in enumerate(parts[:-1]) for _ in part]
    remaining = iter([*origins, *((len(parts) - 1, span) for span in spans)])
    mask = features.pop("special_tokens_mask")
    tokens = [(None, (0, 0)) if is_special else next(remaining) for is_special in mask]
    return Encoded(features, [source for source, _ in tokens], [span for _, span in tokens], False)


def _own_words(tokenizer: Any, text: str) -> Iterator[tuple[int, int]]:
    """Splits at spaces, and further where the tokenizer has a segmenter, as Japanese ones do."""
    segmenter = getattr(tokenizer, "word_tokenizer", getattr(tokenizer, "basic_tokenizer", None))
    for chunk in re.finditer(r"\S+", text):
        lengths = list(map(len, segmenter.tokenize(chunk[0]))) if segmenter else []
        start = chunk.start()
        # The segmenter may normalise the text, and its words then cannot be placed.
        for length in lengths if sum(lengths) == len(chunk[0]) else [len(chunk[0])]:
            yield start, (start := start + length)
