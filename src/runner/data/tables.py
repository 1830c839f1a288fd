"""Reads one table file. Cells of delimited files stay text, so `NA` and `007` survive."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.errors import UserError

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet")
PROSE_SUFFIXES = (".txt",)
DELIMITERS = ("\t", ",", ";", "|")
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
LINE_BREAK = re.compile(r"\r\n|\r|\n")

Numbered = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[str]
    rows: list[tuple[str, dict[str, Any]]]  # each with its place, for messages
    class_names: dict[str, list[str]] = field(default_factory=dict)  # a hub set's, by column
    is_prose: bool = False  # a plain text file, whose one row is the whole of it


def read_table(path: Path, suffixes: Sequence[str] = SUFFIXES) -> Table:
    if path.suffix.lower() not in suffixes:
        raise UserError(f"Cannot read {path}. Save it as one of: {', '.join(suffixes)}.")
    try:
        match path.suffix.lower():
            case ".txt":
                table = _read_prose(path)
            case ".parquet":
                table = _read_parquet(path)
            case ".json" | ".jsonl":
                table = _read_json(path)
            case _:
                table = _read_delimited(path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    if not table.rows:
        raise UserError(f"{path} has no rows.")
    return table


def _decode(path: Path) -> str:
    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line} is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text. Save the file as UTF-8.")
    return text


def _read_prose(path: Path) -> Table:
    text = LINE_BREAK.sub("\n", _decode(path))
    rows = [(str(path), {"text": text})] if text.strip() else []
    return Table(str(path), ["text"], rows, is_prose=True)


def _read_delimited(path: Path) -> Table:
    text = _decode(path)
    header_line = LINE_BREAK.split(text.lstrip("\r\n "), maxsplit=1)[0]
    delimiter = max(DELIMITERS, key=header_line.count)
    if delimiter not in header_line:
        delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    records = _split_on_tabs(text) if delimiter == "\t" else None
    records = records or _parse_quoted(text, delimiter, path)
    if not records:
        return Table(str(path), [], [])

    columns = [name.strip() for name in records[0][1]]
    if repeated := [name for name in columns if name and columns.count(name) > 1]:
        raise UserError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    rows = []
    for line, cells in records[1:]:
        if len(cells) != len(columns):
            raise UserError(
                f"{path}, line {line} has {len(cells)} cells, but the header has {len(columns)}. "
                f"The first line must be the header, and text that holds {delimiter!r} needs "
                "double quotes around it."
            )
        rows.append((f"{path}, line {line}", dict(zip(columns, cells, strict=True))))
    return Table(str(path), [name for name in columns if name], rows)


def _split_on_tabs(text: str) -> Numbered | None:
    """A TSV with one row a line. A stray quote there is text, and must not swallow later rows."""
    records = _not_blank(enumerate((line.split("\t") for line in LINE_BREAK.split(text)), 1))
    if len({len(cells) for _, cells in records}) != 1:
        return None
    quoted = [cell for _, cells in records for cell in cells if '"' in cell]
    is_quoting = quoted and all(QUOTED_CELL.fullmatch(cell) for cell in quoted)
    return None if is_quoting else records


def _parse_quoted(text: str, delimiter: str, path: Path) -> Numbered:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    records, line = [], 1
    try:
        for cells in reader:
            records.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line} cannot be read: {error}. Close each quote, and double the "
            "quotes inside quoted text."
        ) from None
    return _not_blank(records)


def _not_blank(records: Iterable[tuple[int, list[str]]]) -> Numbered:
    return [(line, cells) for line, cells in records if any(cell.strip() for cell in cells)]


def _read_json(path: Path) -> Table:
    text, line = _decode(path), 0
    try:
        if text.lstrip().startswith("["):
            return from_records(str(path), json.loads(text))
        rows = []
        for line, content in enumerate(LINE_BREAK.split(text)):
            if content.strip():
                rows.append((f"{path}, line {line + 1}", json.loads(content)))
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {line + error.lineno} is not valid JSON: {error.msg}. The file must "
            "be a list of objects, or have one object a line."
        ) from None
    return _from_rows(str(path), rows)


def _read_parquet(path: Path) -> Table:
    from pyarrow import ArrowInvalid, parquet

    try:
        return from_records(str(path), parquet.read_table(path).to_pylist())
    except ArrowInvalid:
        raise UserError(f"{path} is damaged, or is not a Parquet file.") from None


def from_records(source: str, records: Sequence[Any]) -> Table:
    return _from_rows(source, [(f"{source}, row {n}", row) for n, row in enumerate(records, 1)])


def _from_rows(source: str, rows: list[tuple[str, Any]]) -> Table:
    for place, row in rows:
        if not isinstance(row, dict):
            raise UserError(f'{place} is not an object such as {{"text": "...", "label": "..."}}.')
    return Table(source, list(dict.fromkeys(name for _, row in rows for name in row)), rows)
