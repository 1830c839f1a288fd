"""Word and character error rates, on transcripts that are normalised as Whisper's authors do."""

import json
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import regex
from rapidfuzz.distance import Levenshtein

from runner.plugins import Metric

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# In a script without spaces each character counts as a word, so that mixed speech has one rate.
WORD = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
CHARACTER, UNSPACED_CHARACTER = regex.compile(r"\S"), regex.compile(f"[{UNSPACED}]")
LOOP_RATIO = 2.4  # of a transcript's bytes to their compressed size, as in Whisper's own decoder
LOOP_WINDOW = 400  # bytes. A long transcript may loop in one part alone


def _counts(unit: regex.Pattern[str], found: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Returns each clip's number of errors, and its reference's number of units."""
    pairs = zip(map(unit.findall, found.tolist()), map(unit.findall, true.tolist()), strict=True)
    return np.array([(Levenshtein.distance(one, other), len(other)) for one, other in pairs])


def _rate(totals: np.ndarray) -> float:
    return float(totals[0] / max(totals[1], 1))


def _error_rate(name: str, unit: regex.Pattern[str]) -> Metric:
    counts = partial(_counts, unit)
    return Metric(
        name,
        lambda found, true: _rate(counts(found, true).sum(0)),
        greater_is_better=False,
        totals=(counts, _rate),
        is_error_rate=True,
    )


WER, CER = _error_rate("wer", WORD), _error_rate("cer", CHARACTER)
WER_TO_BASELINE = _error_rate("wer_to_baseline", WORD)


def is_unspaced(texts: Sequence[str]) -> bool:
    """Whether most of this text is in a script that has no spaces between words."""
    text = "".join(texts)
    return 2 * len(UNSPACED_CHARACTER.findall(text)) > len(CHARACTER.findall(text))


def loops(text: str) -> bool:
    encoded = text.encode()
    starts = range(0, len(encoded), LOOP_WINDOW // 2)
    windows = (encoded[start : start + LOOP_WINDOW] for start in starts)
    return any(len(window) > LOOP_RATIO * len(zlib.compress(window)) for window in windows)


def normaliser(spellings_file: Path) -> Callable[[str, str], str]:
    """Returns a function of a text and the code of its language."""
    from transformers.models.whisper import english_normalizer

    spellings = json.loads(spellings_file.read_bytes()) if spellings_file.exists() else {}
    english = english_normalizer.EnglishTextNormalizer(spellings)
    basic = english_normalizer.BasicTextNormalizer()
    return lambda text, language: " ".join((english if language == "en" else basic)(text).split())
