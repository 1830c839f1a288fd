"""CSV files in which users' text stays text."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# A spreadsheet would run such a cell as a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")


def write_csv(file: Path, rows: Iterable[Iterable[Any]]) -> None:
    # The byte-order mark makes Excel read it as UTF-8.
    with file.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as stream:
        csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows(map(as_cells, rows))


def as_cells(row: Iterable[Any], *, keeps_numbers: bool = False) -> list[Any]:
    """Writes a list or an object as JSON, and keeps a text from being read as a formula.

    `keeps_numbers` is for cells from a user's own table, where -1 is a number and not a text.
    """
    return [
        (
            f"'{cell}"
            if FORMULA.match(cell) and not (keeps_numbers and NUMBER.fullmatch(cell))
            else cell
        )
        if isinstance(cell, str)
        else json.dumps(cell, ensure_ascii=False, default=str)
        if isinstance(cell, list | dict)
        else cell
        for cell in row
    ]


def as_written(cell: str) -> str:
    """Takes off the apostrophe that `write_csv` added."""
    return cell.removeprefix("'") if FORMULA.match(cell) else cell
