"""Reads which documents are relevant to each query, in BEIR's columns or TREC's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.columns import find_column
from runner.data.numbers import Numbers
from runner.data.retrieval import columns
from runner.data.retrieval.columns import ALL_RELEVANT, grade_column, named, read_number
from runner.data.tables import Layout, Place, Table, read_table
from runner.data.text import cell_text

Judgements = dict[str, dict[str, float]]  # by the query's id, and then the document's
Line = tuple[Place, str, str, str]  # with the query's id, the document's, and the grade


def read_judgements(
    files: Sequence[Path], layout: Layout, data: DataConfig, notes: list[str]
) -> Judgements:
    judgements: Judgements = defaultdict(dict)
    numbers = Numbers("a relevance")
    for file in files:
        table = read_table(file, layout, any_suffix=True)
        for place, query, document, cell in _lines(table, data):
            if not (query and document) or (gain := read_number(cell, place, numbers)) is None:
                raise UserError(
                    f"{place} lacks a query id, a document id or a relevance. Complete it."
                )
            gain = max(gain, 0)
            if judgements[query].setdefault(document, gain) != gain:
                raise UserError(
                    f"{place} judges {document!r} again, and differently. Keep one line."
                )
        notes += table.notes
    numbers.check()
    if not any(gain for gains in judgements.values() for gain in gains.values()):
        raise UserError(f"{files[0]} judges no document to be relevant. Give those a 1.")
    return dict(judgements)


def _lines(table: Table, data: DataConfig) -> Iterator[Line]:
    if not table.has_header:
        yield from _lines_by_position(table, data)
        return
    query = named(table, (*columns.QUERY_ID, "query"))
    document = named(table, (*columns.DOCUMENT_ID, "document", "doc", *columns.ID))
    if not (query and document):
        raise UserError(
            f"{table.source} has the columns {', '.join(table.columns)}. Name them query-id, "
            "corpus-id and score."
        )
    grade = grade_column(table, data, (query, document))
    table.note_unused((query, document, grade))
    for place, row in table.rows():
        ids = cell_text(row.get(query), place), cell_text(row.get(document), place)
        yield place, *ids, cell_text(row.get(grade), place) if grade else "1"


def _lines_by_position(table: Table, data: DataConfig) -> Iterator[Line]:
    """They are BEIR's three columns, or TREC's four, whose second is unused."""
    for place, row in table.rows():
        cells = [cell_text(cell, place) for cell in row.values()]
        cells = cells[0].split() if len(cells) == 1 else cells
        if len(cells) not in (3, 4):
            raise UserError(
                f"{place} is not a judgement. Give the columns query-id, corpus-id and score."
            )
        if data.label_column not in (None, ALL_RELEVANT, str(len(cells))):
            find_column(table, data, "label_column")  # which names the columns that there are
            raise UserError(
                f"{table.source} has no header, so its last column is the relevance. Say "
                "data.label_column=null."
            )
        yield place, cells[0], cells[-2], "1" if data.label_column == ALL_RELEVANT else cells[-1]
