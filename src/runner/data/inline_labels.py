"""Detects labels inside the texts of a file that seems to have none, before a model reads them."""

import re
from collections.abc import Sequence

from runner.core.errors import UserError
from runner.data.labels import FASTTEXT_MARK, normalise

FEWEST_ROWS, SAMPLED_ROWS = 4, 2000
USUAL_SHARE = 0.9  # of the rows that must have such a word
USUAL_LABELS = {"positive", "negative", "neutral", "pos", "neg", "spam", "ham", "true", "false"}
FIRST_WORD = re.compile(r"""["']?([\[(<#]?)([+-]?\w[\w.-]*)([\])>:|,;=]?|\s+[-:|])(?=.*\w)""")
LAST_WORD = re.compile(r"([@#|;\t]\s*|\s)([+-]?\w+)$")


def refuse_inline_labels(rows: Sequence[tuple[object, str]], head: Sequence[str]) -> None:
    """`rows` are places with their texts, and `head` the model's classes."""
    rows = rows[:: len(rows) // SAMPLED_ROWS + 1]
    known = USUAL_LABELS | {str(normalise(name)) for name in head}
    marked = [(place, FASTTEXT_MARK) for place, text in rows if FASTTEXT_MARK in text]
    first = [(place, word) for place, text in rows if (word := _first_label(text, known))]
    last = [(place, word) for place, text in rows if (word := _last_label(text, known))]
    for found, verb in ((first, "start with"), (last, "end with"), (marked, "hold")):
        words = {word.lower() for _, word in found}
        are_labels = words <= known or 2 <= len(words) <= len(found) / 2
        is_usual = len(found) >= max(USUAL_SHARE * len(rows), FEWEST_ROWS)
        if found and (found is marked or (are_labels and is_usual)):
            place, word = found[0]
            raise UserError(
                f"Some rows have no label, but their texts {verb} what looks like a label, "
                f"such as {word!r} ({place}). The model would read it as text. Put the labels in "
                "a column of their own, parted by a tab. If they are no labels, say "
                "data.label_column=none."
            )


def _first_label(text: str, known: set[str]) -> str | None:
    """Returns the first word if it is a number, a class, an identifier, or set off by marks."""
    if not (match := FIRST_WORD.match(text)):
        return None
    opening, word, closing = match.groups()
    is_set_off = bool(opening) or closing not in ("", ",")
    is_identifier = "_" in word or (word.isupper() and len(word) > 2 and not text.isupper())
    is_number = word.lstrip("+-").replace(".", "").isdigit()
    is_label = is_set_off or is_identifier or is_number or normalise(word) in known
    return word if is_label else None


def _last_label(text: str, known: set[str]) -> str | None:
    """Returns the last word if a mark or a full stop precedes it, and it looks like a label."""
    if not (match := LAST_WORD.search(text[-200:])):
        return None
    separator, word = match.groups()
    if separator != " ":
        return word
    follows_a_sentence = text[: -len(match[0])].rstrip().endswith((".", "!", "?"))
    return word if follows_a_sentence and (word.isdigit() or normalise(word) in known) else None
