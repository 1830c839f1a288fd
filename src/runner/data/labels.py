"""The spellings of a label that mean the same, and those that mean no label."""

import re
import unicodedata
from typing import Any

WHOLE_NUMBER = re.compile(r"([+-]?\d{1,100})(?:[.,]0*)?(?:e\+?0+)?")
NO_LABEL = "-1"  # GLUE's mark for a row whose label is withheld
MISSING_MARKS = {"na", "n/a", "#n/a", "null", "\\n"}  # as R, spreadsheets and databases write them
FASTTEXT_MARK = "__label__"


def normalise(value: Any) -> str | None:
    """Returns one spelling for `1`, `1.0` and ` 1`, and for `Positive` and `positive`."""
    # NFC, since macOS spells the accents in a folder's name apart from their letters.
    text = " ".join(str("" if value is None else value).split()).lower()
    text = unicodedata.normalize("NFC", text).replace(FASTTEXT_MARK, "")
    if number := WHOLE_NUMBER.fullmatch(text):
        return str(int(number[1]))
    return None if text in ("", "nan") else text
