"""Queries and passages made from a corpus, as transfer text for distillation."""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import cycle

from runner.data.retrieval.collection import Document
from runner.data.words import join_words, split_words

SENTENCE_END = re.compile(r"(?<=[.!?\u0964\u061f])\s+|(?<=[\u3002\uff01\uff1f])|\n+")
FEWEST_WORDS, MOST_WORDS, MOST_CHARACTERS = 2, 24, 240
# Documents seldom ask, and queries often do.
OPENERS = (
    *("what is", "what are", "what is the", "what are the", "how to", "how do i", "how does"),
    *("how can", "how much", "how many", "why is", "why does", "when is", "where is", "which"),
    *("who", "is there", "are there any", "can", "does", "do", "has", "is it possible to"),
    *("find", "information on", "tell me about", "definition of", "examples of"),
)
ASKED_SHARE, JOINED_SHARE, STRAY_SHARE = 0.5, 0.3, 0.4


def made_up_queries(
    documents: Sequence[Document], generator: random.Random, stray_words: Sequence[str] = ()
) -> Iterator[str]:
    """Yields queries without end, from each document in turn.

    Real queries have words that the corpus lacks, so some get a few of `stray_words`.
    """
    for document in cycle(generator.sample(documents, len(documents))):
        body = document.text.removeprefix(document.title)
        sentences = [split_words(one) for one in SENTENCE_END.split(body) if one.strip()]
        if document.title:
            sentences += [split_words(document.title)] * (1 + len(sentences) // 4)
        words = _run(generator.choice(sentences), generator)
        if generator.random() < JOINED_SHARE:
            words = words[: MOST_WORDS // 2] + _run(generator.choice(sentences), generator)[:8]
        while stray_words and generator.random() < STRAY_SHARE:
            words.insert(generator.randint(0, len(words)), generator.choice(stray_words))
        text = join_words(words)[:MOST_CHARACTERS]
        if generator.random() < ASKED_SHARE and text.isascii():
            text = (
                f"{generator.choice(OPENERS)} {text.rstrip(' .')}{generator.choice(['?', '', '.'])}"
            )
        yield text


def made_up_passages(documents: Sequence[Document], generator: random.Random) -> Iterator[str]:
    """Yields parts of each document in turn, without end. Each keeps its sentences' order."""
    for document in cycle(generator.sample(documents, len(documents))):
        yield shortened(document.text, generator)


def shortened(text: str, generator: random.Random) -> str:
    sentences = [one for one in SENTENCE_END.split(text) if one.strip()]
    if len(sentences) < 2:
        words = split_words(text)
        return join_words(_run(words, generator, len(words)))
    count = generator.randint(1, min(len(sentences) - 1, 10))
    return " ".join(sentences[n] for n in sorted(generator.sample(range(len(sentences)), count)))


def _run(words: list[str], generator: random.Random, most: int = MOST_WORDS) -> list[str]:
    length = generator.randint(min(FEWEST_WORDS, most), most)
    start = generator.randint(0, max(len(words) - length, 0))
    return words[start : start + length]
