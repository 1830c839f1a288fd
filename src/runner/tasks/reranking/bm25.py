"""Finds the documents that share most words with a query, as a first stage of search does."""

from collections.abc import Sequence
from itertools import pairwise

import bm25s
import numpy as np
import regex
from bm25s.stopwords import STOPWORDS_EN

from runner.data.words import CHARACTER, UNSPACED

# Korean has spaces, but joins its particles to the word before.
RUN = regex.compile(rf"(?:{CHARACTER}|\p{{Hangul}})+")
SPACED_WORD = regex.compile(rf"(?:(?!{UNSPACED})\w){{2,}}")  # as bm25s finds words


def best_matches(documents: Sequence[str], queries: Sequence[str], count: int) -> list[list[int]]:
    """Returns the indices of each query's best `count` documents, the best first."""
    index, corpus, found = bm25s.BM25(), list(map(_terms, documents)), []
    if has_words := any(corpus):  # bm25s takes no corpus and no query without a word
        index.index(corpus, show_progress=False)
    for words in map(_terms, queries):
        scores = index.get_scores(words) if words and has_words else np.zeros(len(corpus))
        found.append(np.argsort(-scores, kind="stable")[:count].tolist())
    return found


def _terms(text: str) -> list[str]:
    """In a script without spaces, the terms are the characters and their pairs."""
    terms = [word for word in SPACED_WORD.findall(text.lower()) if word not in STOPWORDS_EN]
    for run in RUN.findall(text):
        characters = regex.findall(r"\X", run)
        terms += [*characters, *map("".join, pairwise(characters))]
    return terms
