"""Reads rows whose label is a number."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from runner.core.errors import UserError
from runner.data.columns import Columns, choose_columns
from runner.data.labels import MISSING_MARKS, normalise
from runner.data.numbers import Numbers
from runner.data.tables import Place, Table
from runner.data.tables.names import LABEL_NAMES, SCORE_NAMES
from runner.data.text import Row, RowReader, cell_text

FOOTER_ROWS = 3  # a total may have a mean and a count below it


class ScoreReader(RowReader):
    """A row's label is a float. An empty cell, NaN or NA means that the row is unlabelled."""

    @cached_property
    def _numbers(self) -> Numbers:
        return Numbers("a score")

    def read(self, table: Table) -> list[Row]:
        rows = super().read(table)
        _refuse_total([row for row in rows if row.label is not None])
        return rows

    def _choose_columns(self, table: Table) -> Columns:
        if self.data.class_map:
            raise UserError("Regression has no classes, so data.label_map can only map to null.")
        return choose_columns(table, self.data, (*LABEL_NAMES, *SCORE_NAMES))

    def _read_label(self, cells: Sequence[Any], place: Place) -> Any:
        text = cell_text(cells[0], place)
        if normalise(text) in {None, *MISSING_MARKS, *map(normalise, self.data.non_labels)}:
            return None
        return self._numbers.read(text, place)

    def check(self, source: str) -> None:
        self._numbers.check()
        super().check(source)


def _refuse_total(rows: Sequence[Row]) -> None:
    """A spreadsheet's total would be one score that outweighs all the others in RMSE."""
    for end in range(max(len(rows) - FOOTER_ROWS, FOOTER_ROWS), len(rows)):
        row, above = rows[end], [row.label for row in rows[:end]]
        is_outlier = abs(row.label) > 2 * max(map(abs, above))
        if is_outlier and math.isclose(row.label, sum(above), rel_tol=0.01):
            raise UserError(
                f"{row.place} has the score {row.label:g}, which is the total of the rows above "
                "it. Remove that row."
            )
