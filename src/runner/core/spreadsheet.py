"""CSV files in which users' text stays text."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# A spreadsheet would run such a cell as a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def write_csv(file: Path, rows: Iterable[Iterable[Any]]) -> None:
    # The byte-order mark makes Excel read it as UTF-8.
    with file.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as stream:
        csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row]
            for row in rows
        )


def as_written(cell: str) -> str:
    """Takes off the apostrophe that `write_csv` added."""
    return cell.removeprefix("'") if FORMULA.match(cell) else cell
