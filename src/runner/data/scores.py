"""Reads rows whose label is a number."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from runner.core.errors import UserError
from runner.data.columns import Columns, choose_columns
from runner.data.labels import MISSING_MARKS, normalise
from runner.data.tables import Place, Table
from runner.data.tables.names import LABEL_NAMES, SCORE_NAMES
from runner.data.text import RowReader, cell_text


class ScoreReader(RowReader):
    """A row's label is a float. An empty cell, NaN or NA means that the row is unlabelled."""

    _has_decimal_commas = False
    _ambiguous: str | None = None  # a cell such as 1,234, whose comma may separate thousands

    def _choose_columns(self, table: Table) -> Columns:
        if self.data.class_map:
            raise UserError("Regression has no classes, so data.label_map can only map to null.")
        return choose_columns(table, self.data, (*LABEL_NAMES, *SCORE_NAMES))

    def _read_label(self, cells: Sequence[Any], place: Place) -> Any:
        text = cell_text(cells[0], place).replace("\u2212", "-")
        if normalise(text) in {None, *MISSING_MARKS, *map(normalise, self.data.non_labels)}:
            return None
        if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
            self._ambiguous = self._ambiguous or f"{place} has the score {text!r}"
        elif "," in text:
            self._has_decimal_commas = True
        with suppress(ValueError):
            if math.isfinite(score := float(text.replace(",", "."))):
                return score
        raise UserError(f"{place} has {text[:40]!r} where a score belongs. Write a plain number.")

    def check(self, source: str) -> None:
        if self._ambiguous and not self._has_decimal_commas:
            raise UserError(
                f"{self._ambiguous}, whose comma may mark decimals or thousands. Write the scores "
                "with a decimal point and no other separator."
            )
        super().check(source)
