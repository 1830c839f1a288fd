"""The usual names of the columns in search data, and how their cells are read."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.columns import find_column
from runner.data.keys import NO_COLUMN
from runner.data.labels import MISSING_MARKS, normalise
from runner.data.numbers import Numbers
from runner.data.other_tasks import DECIMAL, FLAGS
from runner.data.tables import Place, Table
from runner.data.text import cell_text

ALL_RELEVANT = "all"  # as data.label_column: no column has grades, and every passage is relevant
# Each in order of preference.
QUERY = ("query", "query_text", "question", "anchor")
PASSAGE = (
    *("passage", "passage_text", "document", "document_text", "doc", "doc_text", "positive", "pos"),
    *("passages", "documents", "docs", "positives", "positive_passages", "positive_ctxs"),
    *("text", "context", "answer", "response", "content", "contents", "body", "sentence"),
)
NEGATIVE = re.compile(r"(hard_)?neg(atives?)?(_passages|_ctxs)?_?\d*")
RELEVANCE = (
    *("label", "relevance", "relevant", "score", "rel", "grade", "is_selected", "is_relevant"),
    *("relevance_score", "relevance_label", "relevance_grade", "labels", "judgement", "judgment"),
)
MAY_BE_A_GRADE = re.compile(r"label|relev|grade|judg|score|rating|gain|target|match")
ID_NAME = re.compile(
    r"(.*_)?(ids?|idx|index|no|number)|(q|p|doc|query|uu|gu)id|iter(ation)?|q0|answer_start"
)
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
    columns = {_plain(name): name for name in table.columns}
    return next((columns[name] for name in names if name in columns), None)


def is_id(name: str) -> bool:
    return bool(ID_NAME.fullmatch(_plain(name)))


def title_column(table: Table, body: str) -> str | None:
    title = named(table, TITLE)
    return None if title == body else title


def negative_columns(table: Table) -> tuple[str, ...]:
    return tuple(name for name in table.columns if NEGATIVE.fullmatch(_plain(name)))


def grade_column(table: Table, data: DataConfig, used: Collection[str]) -> str | None:
    """Returns None if every passage is relevant. Stops if another column may say otherwise."""
    if data.label_column in (NO_COLUMN, ALL_RELEVANT) and data.label_column not in table.columns:
        return None
    if column := find_column(table, data, "label_column") or named(table, RELEVANCE):
        return column
    for name in (name for name in table.columns if name not in used and not is_id(name)):
        values = set(filter(None, map(normalise, table.sample(name))))
        are_grades = values and all(one in WORDS or DECIMAL.fullmatch(one) for one in values)
        if are_grades or MAY_BE_A_GRADE.search(name.casefold()):
            raise UserError(
                f"The column {name!r} of {table.source} may hold relevance grades. Say "
                f"'data.label_column={name}' if it does, or data.label_column={ALL_RELEVANT} if "
                "every passage is relevant."
            )
    return None


def read_number(cell: Any, place: Place, numbers: Numbers) -> float | None:
    """Returns None for a cell that is empty."""
    text = cell_text(cell, place)
    if (word := normalise(text)) is None or word in MISSING_MARKS:
        return None
    return float(WORDS[word]) if word in WORDS else numbers.read(text, place)


def _plain(name: str) -> str:
    return re.sub(r"[- ]", "_", name.strip().casefold())
