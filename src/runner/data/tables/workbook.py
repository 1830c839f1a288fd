"""A sheet of an xlsx file."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from runner.core.errors import UserError, suggest
from runner.data.tables import grid
from runner.data.tables.table import Layout, Table


def read(path: Path, layout: Layout) -> Table:
    from openpyxl.utils.escape import unescape

    sheet = _choose(path, layout.sheet)

    def records() -> Iterator[grid.Record]:
        with _opened(path) as book:
            for number, values in enumerate(_values(book[sheet]), 1):
                cells = ["" if value is None else unescape(str(value)) for value in values]
                yield number, cells if any(cells) else []

    return grid.to_table(f"{path} ({sheet})", "row", records, layout, advice="")


def sheet_names(path: Path) -> list[str]:
    """Returns the names of the sheets that are visible and not empty."""
    with _opened(path) as book:
        return [
            sheet.title
            for sheet in book.worksheets
            if sheet.sheet_state == "visible"
            and any(value is not None for row in _values(sheet) for value in row)
        ]


def _choose(path: Path, wanted: str | None) -> str:
    sheets = {name.casefold(): name for name in sheet_names(path)}
    if not sheets:
        raise UserError(f"{path} has no rows.")
    if wanted is None and len(sheets) > 1:
        raise UserError(f"{path} has the sheets {', '.join(sheets.values())}. Set data.sheet.")
    if wanted is not None and wanted.casefold() not in sheets:
        hint = suggest(wanted, sheets.values())
        raise UserError(f"{path} has no sheet {wanted!r} (data.sheet). {hint}")
    return sheets[wanted.casefold()] if wanted else next(iter(sheets.values()))


def _values(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state too small a range, which would hide rows
    yield from sheet.iter_rows(values_only=True)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            yield book
    except (FileNotFoundError, PermissionError):
        raise
    except Exception:  # a damaged file fails in zipfile, zlib, the XML parser or openpyxl
        raise UserError(
            f"{path} is damaged, has a password, or is not an xlsx file. Save it again."
        ) from None
