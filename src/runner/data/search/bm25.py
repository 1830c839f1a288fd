"""Finds the documents that share most words with a query, as a first stage of search does."""

from collections.abc import Sequence

import bm25s
import numpy as np

OPTIONS = {"stopwords": "en", "show_progress": False, "return_ids": False}


def best_matches(documents: Sequence[str], queries: Sequence[str], count: int) -> list[list[int]]:
    """Returns the indices of each query's best `count` documents, the best first."""
    index, corpus, found = bm25s.BM25(), _words(documents), []
    if has_words := any(corpus):  # bm25s takes no corpus and no query without a word
        index.index(corpus, show_progress=False)
    for words in _words(queries):
        scores = index.get_scores(words) if words and has_words else np.zeros(len(corpus))
        found.append(np.argsort(-scores, kind="stable")[:count].tolist())
    return found


def _words(texts: Sequence[str]) -> list[list[str]]:
    return list(bm25s.tokenize(list(texts), **OPTIONS))
