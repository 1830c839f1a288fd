"""The usual names of the columns in search data, and how their cells are read."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from runner.core.errors import UserError
from runner.data.labels import MISSING_MARKS, normalise
from runner.data.other_tasks import FLAGS
from runner.data.tables import Place, Table
from runner.data.text import cell_text

# Each in order of preference.
QUERY = ("query", "query_text", "question", "anchor")
PASSAGE = (
    *("passage", "passage_text", "document", "document_text", "doc", "doc_text", "positive", "pos"),
    *("text", "context", "answer", "response", "content", "contents", "body", "sentence"),
)
NEGATIVE = ("negative", "neg", "negatives")
RELEVANCE = ("label", "relevance", "relevant", "score", "rel", "grade", "is_selected")
BODY = ("text", "contents", "content", "body", "passage", "document", "abstract")
TITLE = ("title",)
QUERY_ID = ("query_id", "qid", "queryid", "topic")
DOCUMENT_ID = ("corpus_id", "doc_id", "docid", "document_id", "passage_id", "pid", "docno")
ID = ("_id", "id")
WORDS = FLAGS | {"relevant": True, "irrelevant": False, "positive": True, "negative": False}
# By which a header is told from a row.
ALL_NAMES = tuple(
    name.replace("_", separator) if name not in ID else name
    for name in (*QUERY, *PASSAGE, *RELEVANCE, *BODY, *TITLE, *QUERY_ID, *DOCUMENT_ID, *ID)
    for separator in "_- "
    if name not in ("positive", "pos", "relevant")  # these are labels more often
)


def named(table: Table, names: Sequence[str]) -> str | None:
    """Returns the column with the first of these names, whatever its case and separators."""
    columns = {re.sub(r"[- ]", "_", name.strip().casefold()): name for name in table.columns}
    return next((columns[name] for name in names if name in columns), None)


def read_number(cell: Any, place: Place, meaning: str = "a relevance") -> float | None:
    """Returns None for a cell that is empty."""
    text = cell_text(cell, place).replace("\u2212", "-")
    if (word := normalise(text)) is None or word in MISSING_MARKS:
        return None
    with suppress(ValueError):
        if math.isfinite(number := float(WORDS.get(word, text.replace(",", ".")))):
            return number
    raise UserError(f"{place} has {text[:40]!r} where {meaning} belongs. Write a plain number.")
