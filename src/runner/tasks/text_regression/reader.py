"""Reads rows whose label is a number."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from runner.core.errors import UserError
from runner.data.columns import Columns, choose_columns
from runner.data.labels import MISSING_MARKS, normalise
from runner.data.numbers import Numbers
from runner.data.tables import Place, Table
from runner.data.tables.names import LABEL_NAMES, SCORE_NAMES
from runner.data.text import RowReader, cell_text


class ScoreReader(RowReader):
    """A row's label is a float. An empty cell, NaN or NA means that the row is unlabelled."""

    @cached_property
    def _numbers(self) -> Numbers:
        return Numbers("a score")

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
