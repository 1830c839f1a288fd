"""JSON, JSON Lines and Parquet."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from runner.core import limits
from runner.core.errors import UserError
from runner.data.tables.decoding import find_encoding, read_lines, suffix_of
from runner.data.tables.names import CHAT_NAMES
from runner.data.tables.table import Layout, Place, Rows, Table, from_records, refuse_twins

PARQUET_BATCH = 4096


def read_json(path: Path, layout: Layout) -> Table:
    """Reads JSON or JSON Lines under either name, since people mix the two up."""
    encoding, notes = find_encoding(path, layout.encoding)

    def by_line() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(read_lines(path, encoding), 1):
            if line.strip():
                yield number, _loads(line, path, number)

    lines = partial(read_lines, path, encoding, are_rows=False)
    start = [line.strip() for line in islice(filter(str.strip, lines()), 2)] or ["{}"]
    may_be_one_object = len(start) == 1 and suffix_of(path) == ".json"
    if start[0].startswith("{") and start[0].endswith("}") and not may_be_one_object:
        table = from_records(str(path), "line", by_line)
    else:
        records = _records(_loads("".join(lines()), path, 1))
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
    """Returns each column's class names, where the datasets library has stored them."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        kinds = {name: kind.get("feature", kind) for name, kind in features.items()}  # of a list
        return {name: list(kind["names"]) for name, kind in kinds.items() if "names" in kind}
    return {}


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
    """Returns the rows of a list, of a list under one key, or of a shape that pandas writes."""
    import pandas

    if not isinstance(document, dict) or set(document) & set(CHAT_NAMES):
        return document if isinstance(document, list) else [document]
    lists = [value for value in document.values() if isinstance(value, list)]
    if len(lists) == 1 and all(isinstance(row, dict) for row in lists[0]):
        return lists[0]
    if all(key.isdigit() for key in document):
        return list(document.values())
    if not all(isinstance(value, list | dict) for value in document.values()):
        return [document]
    is_split = {"columns", "data"} <= set(document)
    cells, names = (document["data"], document["columns"]) if is_split else (document, None)
    with suppress(ValueError, TypeError):
        frame = pandas.DataFrame(cells, columns=names, dtype=object).rename(columns=str)
        return list(frame.where(frame.notna(), None).to_dict("records"))
    return [document]
