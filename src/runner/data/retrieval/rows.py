"""Reads tables of search data: queries with passages, scored pairs, or plain texts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Literal

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.columns import UnclearColumnsError, choose_columns, find_column
from runner.data.keys import NO_COLUMN
from runner.data.lists import written_list
from runner.data.numbers import Numbers
from runner.data.other_tasks import are_scores, flag_columns
from runner.data.retrieval import columns
from runner.data.retrieval.collection import Document, ScoredPair
from runner.data.retrieval.columns import (
    ALL_RELEVANT,
    grade_column,
    named,
    read_number,
    title_column,
)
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
    negatives: tuple[str, ...] = ()
    # Why the table may be one for a classifier or a regression model, as the rest of a sentence.
    doubt: str | None = None

    @property
    def columns(self) -> list[str]:
        return list(filter(None, (self.first, self.second, self.label, *self.negatives)))


def find_shape(table: Table, data: DataConfig) -> Shape:
    first, second = (find_column(table, data, f"{role}_column") for role in ("text", "text_pair"))
    query = named(table, columns.QUERY)
    passage = second or named(table, columns.PASSAGE)
    if query and passage and (not first or (first == query and second)):
        return _queries_shape(table, data, query, passage)
    if data.label_column == ALL_RELEVANT and first and second:
        return _queries_shape(table, data, first, second)
    try:
        chosen = choose_columns(table, data, (*LABEL_NAMES, *SCORE_NAMES))
    except UnclearColumnsError:
        if not (body := first or named(table, columns.BODY)) or second:
            raise
        is_plain = len(flag_columns(table)) < 2 and not named(table, LABEL_NAMES)
        doubt = None if is_plain else "has columns that may be labels"
        return Shape("texts", body, title_column(table, body), doubt=doubt)
    label = chosen.labels[0] if chosen.labels else None
    doubt = f"has the label column {label!r}" if label else None
    if len(chosen.texts) == 1:
        return Shape("texts", chosen.texts[0], title_column(table, chosen.texts[0]), doubt=doubt)
    if label and (label.casefold() in SCORE_NAMES or are_scores({*table.sample(label)} - {""})):
        doubt = None
    return Shape("pairs", chosen.texts[0], chosen.texts[1], label, doubt=doubt)


def _queries_shape(table: Table, data: DataConfig, query: str, passage: str) -> Shape:
    negatives = columns.negative_columns(table)
    is_graded = negatives or isinstance(next(table.rows())[1].get(passage), dict)
    # Beside negatives, numbers under an unknown name are a teacher's scores, and not grades.
    label = grade_column(table, data, table.columns if is_graded else (query, passage))
    is_glue = (query.casefold(), passage.casefold()) == ("question", "sentence")
    doubt = f"has the label column {label!r}" if label and (is_glue or data.text_column) else None
    return Shape("queries", query, passage, label, negatives, doubt)


def judged_rows(tables: Sequence[Table], data: DataConfig) -> Iterator[JudgedRow]:
    """With no label column, a passage is relevant, unless its column is one of negatives."""
    numbers = Numbers("a relevance")
    for shape, place, row in _rows(tables, data):
        query, cell = cell_text(row.get(shape.first), place), row.get(shape.second or "")
        grades = row.get(shape.label) if shape.label else 1
        if isinstance(cell, dict) and "passage_text" in cell:  # MS MARCO, as the hub has it
            cell, grades = cell["passage_text"], cell.get("is_selected")
        passages = _passages(cell, place)
        if (listed := written_list(grades, place)) is not None and len(listed) != len(passages):
            raise UserError(f"{place} has {len(passages)} passages and {len(listed)} grades.")
        gains = [read_number(grade, place, numbers) for grade in listed or [grades] * len(passages)]
        negatives = [one for name in shape.negatives for one in _passages(row.get(name), place)]
        for passage, gain in [*zip(passages, gains, strict=True), *zip(negatives, repeat(0.0))]:
            if passage and not query:
                raise UserError(f"{place} has a passage but no query. Repeat it on each row.")
            if passage:
                yield query, passage, None if data.label_column == NO_COLUMN else gain
    numbers.check()


def scored_pairs(tables: Sequence[Table], data: DataConfig) -> Iterator[ScoredPair]:
    numbers = Numbers("a score")
    for shape, place, row in _rows(tables, data):
        texts = [cell_text(row.get(column or ""), place) for column in (shape.first, shape.second)]
        score = read_number(row.get(shape.label or ""), place, numbers)
        if all(texts) and score is not None:
            yield ScoredPair(texts[0], texts[1], score)
    numbers.check()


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


def _passages(cell: Any, place: Place) -> list[str]:
    """A cell has a passage or a list of them. A passage may be an object, with a title."""
    items = written_list(cell, place)
    if items is None or not all(isinstance(item, str | dict) for item in items):
        items = cell if isinstance(cell, list) else [cell]
    passages = []
    for item in items:
        is_titled = isinstance(item, dict) and "text" in item
        parts = (item.get("title"), item["text"]) if is_titled else (None, item)
        passages.append(Document.of(cell_text(parts[0], place), cell_text(parts[1], place)).text)
    return passages
