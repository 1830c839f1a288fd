"""Exact match and F1 of extracted answers, as SQuAD defines them.

They take normalised answers, with a question's true ones on lines of one string. In training they
take each window's first and last token instead.
"""

import re
import string
from collections import Counter
from collections.abc import Iterable

import numpy as np
import regex

from runner.data.words import has_unspaced, split_words
from runner.plugins import Metric

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
ARTICLES = re.compile(r"\b(a|an|the)\b")


def normalised(answer: str) -> str:
    if has_unspaced(answer):  # as MLQA scores Chinese: by character, and with no punctuation
        return " ".join(split_words(regex.sub(r"\p{P}", "", answer.lower())))
    return " ".join(ARTICLES.sub(" ", answer.lower().translate(NO_PUNCTUATION)).split())


def as_label(answers: Iterable[str]) -> str:
    return "\n".join(dict.fromkeys(filter(None, map(normalised, answers))))


def exact_match(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 2:
        return np.asarray((predictions == labels).all(1), float)
    pairs = zip(predictions, labels, strict=True)
    return np.array([found in true.split("\n") for found, true in pairs], float)


def f1(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 2:
        shared = np.minimum(predictions, labels)[:, 1] - np.maximum(predictions, labels)[:, 0] + 1
        lengths = np.diff(predictions)[:, 0] + np.diff(labels)[:, 0] + 2
        return np.asarray(2 * shared.clip(0) / lengths)
    pairs = zip(predictions, labels, strict=True)
    return np.array([max(_f1(found, one) for one in true.split("\n")) for found, true in pairs])


def _f1(found: str, true: str) -> float:
    ours, theirs = found.split(), true.split()
    if found == true or set(ours).isdisjoint(theirs):
        return float(found == true)
    return 2 * (Counter(ours) & Counter(theirs)).total() / (len(ours) + len(theirs))


METRICS = (Metric("f1", f1), Metric("exact_match", exact_match))
AGREEMENT = Metric("agreement", f1)  # with the baseline's answer as the true one
