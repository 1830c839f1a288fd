"""Words in any script. Where a script has no spaces, each character stands for a word."""

from collections.abc import Iterable

import regex

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
CHARACTER = rf"{UNSPACED}\p{{M}}*"
# Unlike Python's own \w, this one takes the vowel signs and accents that belong to a word.
WORD = regex.compile(rf"{CHARACTER}|(?:(?!{UNSPACED})\w)+|\S\p{{M}}*")
PIECE = regex.compile(rf"{CHARACTER}|(?:(?!{UNSPACED})\S)+")
ADDED_SPACE = regex.compile(rf"(?<={CHARACTER}) (?={UNSPACED}|\p{{P}})|(?<=\p{{P}}) (?={UNSPACED})")
has_unspaced = regex.compile(UNSPACED).search


def word_spans(text: str) -> list[tuple[int, int]]:
    """Each punctuation mark is a word of its own."""
    return [match.span() for match in WORD.finditer(text)]


def split_words(text: str) -> list[str]:
    """As `str.split`, so a word keeps its punctuation."""
    return PIECE.findall(text) if has_unspaced(text) else text.split()


def join_words(words: Iterable[str]) -> str:
    return ADDED_SPACE.sub("", " ".join(words))
