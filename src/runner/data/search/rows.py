"""Reads tables of search data: queries with passages, scored pairs, or plain texts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.columns import NO_COLUMN, UnclearColumnsError, choose_columns, find_column
from runner.data.other_tasks import are_scores, flag_columns
from runner.data.search import columns
from runner.data.search.collection import Document, ScoredPair
from runner.data.search.columns import named, read_number
from runner.data.tables import Place, Table
from runner.data.tables.names import LABEL_NAMES, SCORE_NAMES
from runner.data.text import cell_text

# A query, a passage, and its relevance if that is known.
JudgedRow = tuple[str, str, float | None]


@dataclass(frozen=True)
class Shape:
    """What a table's rows are, and the columns that they are read from."""

    kind: Literal["queries", "pairs", "texts"]
    first: str  # the query, or a text
    second: str | None = None  # the passage, the other text, or a title
    label: str | None = None
    negative: str | None = None
    # Why the table may be one for a classifier or a regression model, as the rest of a sentence.
    doubt: str | None = None


def find_shape(table: Table, data: DataConfig) -> Shape:
    first, second, label = (
        find_column(table, data, f"{role}_column") for role in ("text", "text_pair", "label")
    )
    has_label = data.label_column != NO_COLUMN
    query = named(table, columns.QUERY)
    if query and (passage := second or named(table, columns.PASSAGE)) and first in (None, query):
        label = label or (named(table, columns.RELEVANCE) if has_label else None)
        is_glue = (query.casefold(), passage.casefold()) == ("question", "sentence")
        doubt = f"has the label column {label!r}" if label and (is_glue or first) else None
        if second or not first:
            return Shape("queries", query, passage, label, named(table, columns.NEGATIVE), doubt)
    try:
        chosen = choose_columns(table, data, (*LABEL_NAMES, *SCORE_NAMES))
    except UnclearColumnsError:
        if not (body := first or named(table, columns.BODY)) or second:
            raise
        is_plain = len(flag_columns(table)) < 2 and not named(table, LABEL_NAMES)
        doubt = None if is_plain else "has columns that may be labels"
        return Shape("texts", body, _title(table, body), doubt=doubt)
    label = chosen.labels[0] if chosen.labels else None
    doubt = f"has the label column {label!r}" if label else None
    if len(chosen.texts) == 1:
        return Shape("texts", chosen.texts[0], _title(table, chosen.texts[0]), doubt=doubt)
    if label and (label.casefold() in SCORE_NAMES or are_scores({*table.sample(label)} - {""})):
        doubt = None
    return Shape("pairs", chosen.texts[0], chosen.texts[1], label, doubt=doubt)


def judged_rows(tables: Sequence[Table], data: DataConfig) -> Iterator[JudgedRow]:
    """With no label column, a passage is relevant, unless its column is one of negatives."""
    for shape, place, row in _rows(tables, data):
        query = cell_text(row.get(shape.first), place)
        gain = read_number(row.get(shape.label), place) if shape.label else 1.0
        for column, value in ((shape.second, gain), (shape.negative, 0.0)):
            cell = row.get(column or "")
            for passage in (cell_text(one, place) for one in _as_list(cell)):
                if passage and not query:
                    raise UserError(f"{place} has a passage but no query. Repeat it on each row.")
                if passage:
                    yield query, passage, None if data.label_column == NO_COLUMN else value


def scored_pairs(tables: Sequence[Table], data: DataConfig) -> Iterator[ScoredPair]:
    for shape, place, row in _rows(tables, data):
        texts = [cell_text(row.get(column or ""), place) for column in (shape.first, shape.second)]
        score = read_number(row.get(shape.label or ""), place, "a score")
        if all(texts) and score is not None:
            yield ScoredPair(texts[0], texts[1], score)


def documents(tables: Sequence[Table], data: DataConfig) -> Iterator[Document]:
    """Each text of a pair is a document of its own."""
    for shape, place, row in _rows(tables, data):
        first, second = (
            cell_text(row.get(one or ""), place) for one in (shape.first, shape.second)
        )
        are_two = shape.kind != "texts"
        found = [Document(first), Document(second)] if are_two else [Document.of(second, first)]
        yield from (document for document in found if document.text)


def _rows(tables: Sequence[Table], data: DataConfig) -> Iterator[tuple[Shape, Place, Any]]:
    for table in tables:
        shape = find_shape(table, data)
        yield from ((shape, place, row) for place, row in table.rows())


def _title(table: Table, body: str) -> str | None:
    title = named(table, columns.TITLE)
    return None if title == body else title


def _as_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]
