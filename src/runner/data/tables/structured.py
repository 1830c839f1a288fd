"""JSON, JSON Lines and Parquet."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.core import limits
from runner.core.errors import UserError
from runner.data.tables.decoding import find_encoding, read_lines
from runner.data.tables.names import CHAT_NAMES
from runner.data.tables.table import Layout, Place, Rows, Table, from_records, refuse_twins

PARQUET_BATCH = 4096


def read_json(path: Path, layout: Layout) -> Table:
    """Whichever the file's name: people save JSON Lines as .json, and the reverse."""
    encoding, notes = find_encoding(path, layout.encoding)

    def by_line() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(read_lines(path, encoding), 1):
            if line.strip():
                yield number, _loads(line, path, number)

    if _has_a_row_a_line(path, encoding):
        table = from_records(str(path), "line", by_line)
    else:
        records = _records(_loads(path.read_text(encoding).removeprefix("\ufeff"), path, 1))
        table = from_records(str(path), "row", lambda: enumerate(records, 1))
    return replace(table, notes=notes)


def read_parquet(path: Path, layout: Layout) -> Table:
    from pyarrow import ArrowException, parquet

    damaged = UserError(f"{path} is damaged, or is not a Parquet file. Save it again.")
    prefix = f"{path}, row"

    def rows() -> Rows:
        try:
            with parquet.ParquetFile(path) as file:
                batches = (batch.to_pylist() for batch in file.iter_batches(PARQUET_BATCH))
                for number, row in enumerate((row for batch in batches for row in batch), 1):
                    yield Place(prefix, number), row
        except (ArrowException, OSError):
            raise damaged from None

    try:
        schema = parquet.read_schema(path)
    except ArrowException:
        raise damaged from None
    refuse_twins(schema.names, str(path))
    return Table(str(path), schema.names, rows, class_names=_class_names(schema))


def _class_names(schema: Any) -> dict[str, list[str]]:
    """As the datasets library stores them."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: list(kind["names"]) for name, kind in features.items() if "names" in kind}
    return {}


def _has_a_row_a_line(path: Path, encoding: str) -> bool:
    with path.open(encoding=encoding) as file:
        lines = (line for line in (line.strip("\ufeff \t\n") for line in file) if line)
        first = next(lines, None)
        if first is None:
            return True
        has_more = path.suffix.lower() != ".json" or next(lines, None) is not None
        return first.startswith("{") and first.endswith("}") and has_more


def _loads(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + min(error.lineno - 1, text.rstrip().count("\n"))
        raise UserError(
            f"{path}, line {line} is not valid JSON: {error.msg}. The file must be a list of "
            "objects, or have one object a line."
        ) from None
    except RecursionError:
        raise limits.too_deep(f"{path}, line {first_line}") from None
    except ValueError as error:  # a number of thousands of digits
        raise UserError(f"{path}, line {first_line} cannot be read: {error}.") from None


def _records(document: Any) -> list[Any]:
    """Also from the shapes that pandas writes, and from a list under one key."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values, data, names = list(document.values()), document.get("data"), document.get("columns")
    if isinstance(names, list) and isinstance(data, list):
        fits = all(isinstance(row, list) and len(row) == len(names) for row in data)
        return [dict(zip(map(str, names), row, strict=True)) for row in data] if fits else data
    lists = [value for value in values if isinstance(value, list)]
    if set(document) & set(CHAT_NAMES):
        return [document]
    if len(lists) == 1 and all(isinstance(row, dict) for row in lists[0]):
        return lists[0]
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdigit() for key in document):
            return values
        keys = dict.fromkeys(key for column in values for key in column)
        return [{name: column.get(key) for name, column in document.items()} for key in keys]
    are_columns = len(lists) == len(values) and len(set(map(len, lists))) == 1
    if are_columns and not any(isinstance(column[0], dict) for column in lists if column):
        return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    return [document]
