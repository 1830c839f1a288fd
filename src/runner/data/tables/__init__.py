"""Reads one table file. Cells of delimited files stay text, so `NA` and `007` survive."""

from collections.abc import Sequence
from pathlib import Path

from runner.core.errors import UserError
from runner.data.tables import delimited, structured, workbook
from runner.data.tables.decoding import find_encoding, read_lines, suffix_of
from runner.data.tables.table import Layout, Place, Table, from_records

__all__ = ["SUFFIXES", "Layout", "Place", "Table", "from_records", "read_table", "suffix_of"]

READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], delimited.read),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], structured.read_json),
    ".parquet": structured.read_parquet,
    ".xlsx": workbook.read,
}
SUFFIXES: Sequence[str] = tuple(READERS)


def read_table(
    path: Path, layout: Layout | None = None, *, prose: bool = False, any_suffix: bool = False
) -> Table:
    """`prose`: a .txt file is running text, which becomes one row.

    `any_suffix`: a file of an unknown kind is read as a .txt file.
    """
    layout, suffix = layout or Layout(), suffix_of(path)
    if any_suffix and suffix not in READERS:
        suffix = ".txt"
    if suffix not in READERS:
        raise UserError(f"Cannot read {path}. Save it as one of: {', '.join(SUFFIXES)}.")
    try:
        table = (_read_prose if prose and suffix == ".txt" else READERS[suffix])(path, layout)
        if next(table.rows(), None) is None:
            raise UserError(f"{table.source} has no rows.")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    return table


def _read_prose(path: Path, layout: Layout) -> Table:
    encoding, notes = find_encoding(path, layout.encoding)
    text = "".join(read_lines(path, encoding, are_rows=False))
    rows = [(Place(f"{path}, line", 1), {"text": text})] if text.strip() else []
    return Table(str(path), ["text"], lambda: iter(rows), notes, prose=text)
