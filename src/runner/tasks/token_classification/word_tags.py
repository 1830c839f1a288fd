"""Finds each word's first token, whose tag is the word's."""

import numpy as np

from runner.tasks.token_classification import entities
from runner.tasks.token_classification.reader.sentences import Sentence
from runner.tasks.windowed.windows import Covered


def first_tokens(sentence: Sentence, covered: Covered) -> np.ndarray:
    """Returns each word's first token, or -1 for a word that the tokenizer drops."""
    starts, ends = np.reshape(sentence.spans, (-1, 2)).T
    firsts = np.searchsorted(covered.offsets[:, 1], starts, "right")
    token_starts = np.append(covered.offsets[:, 0], len(sentence.text))
    return np.where(token_starts[firsts] < ends, firsts, -1)


def shares_a_token(sentence: Sentence, covered: Covered, firsts: np.ndarray) -> np.ndarray:
    """Says of each word whether its first token begins in the word before, as it may in Chinese."""
    token_starts = np.append(covered.offsets[:, 0], len(sentence.text))[firsts]
    earlier_ends = [0, *(end for _, end in sentence.spans)][:-1]
    return np.asarray(token_starts < earlier_ends)


def word_codes(sentence: Sentence, covered: Covered, by_window: np.ndarray) -> np.ndarray:
    """Takes each word's tag from the window in which it is furthest from an edge."""
    count = len(covered.offsets)
    codes, margins = np.zeros(count + 1, np.int64), np.full(count, -1)  # the last is for no token
    for window, found in zip(covered.windows, by_window, strict=True):
        tokens = np.arange(window.start, window.end)
        margin = np.minimum(tokens - window.start, window.end - 1 - tokens)
        better = tokens[margin > margins[tokens]]
        codes[better] = found[better - window.start + window.position]
        margins[tokens] = np.maximum(margin, margins[tokens])
    firsts = first_tokens(sentence, covered)
    return entities.spread_over_parts(codes[firsts], shares_a_token(sentence, covered, firsts))
