"""The usual names of the columns in tagged data."""

import re

WORD_NAMES = ("tokens", "words")
TAG_NAMES = (
    *("ner_tags", "ner_tag", "tags", "tag", "ner", "labels", "ner_labels", "ner_label"),
    *("entities", "label"),
)
ONE_WORD, ONE_TAG = ("word", "token"), ("entity",)
NAMES = (*WORD_NAMES, *TAG_NAMES, *ONE_WORD, *ONE_TAG)
NUMBERING = re.compile(
    r"(.*[ _-]|sent(ence)?|doc(ument)?)?(id|idx|index|no\.?|num|number|#)|sent(ence)?|doc(ument)?"
)


def is_numbering(name: str) -> bool:
    """Whether a column of this name may number the words, the sentences or the documents."""
    return bool(NUMBERING.fullmatch(name.strip().casefold()))
