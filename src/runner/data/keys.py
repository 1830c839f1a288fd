"""Refuses a data setting that the reader of this data would ignore."""

from collections.abc import Iterable
from pathlib import Path

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.tables.decoding import suffix_of

NO_COLUMN = "none"  # as data.label_column: the rows have no labels
COLUMN_KEYS = ("text_column", "text_pair_column", "label_column")
SEARCH_FILE_KEYS = ("corpus", "queries", "qrels")
NOT_DELIMITED = {".json", ".jsonl", ".ndjson", ".parquet", ".xlsx"}


def refuse_keys(data: DataConfig, keys: Iterable[str], reason: str) -> None:
    """`reason` says what the data is. Any reader obeys `label_column=none`."""
    for key in keys:
        value = getattr(data, key)
        if value is not None and (key, value) != ("label_column", NO_COLUMN):
            raise UserError(f"data.{key} does not apply, since {reason}. Say data.{key}=null.")


def refuse_unused_format_keys(data: DataConfig, files: Iterable[Path]) -> None:
    """A format key must suit at least one of the files that are read."""
    suffixes = {suffix_of(file) for file in (*files, data.unlabelled) if file}
    if not suffixes - NOT_DELIMITED:
        refuse_keys(data, ("delimiter", "quoting"), "no file is delimited text, such as a CSV")
        if ".xlsx" not in suffixes:
            refuse_keys(data, ["header_line"], "no file is of a kind that has a header line")
    if ".xlsx" not in suffixes:
        refuse_keys(data, ["sheet"], "no file is an xlsx workbook")
    if not suffixes - {".parquet", ".xlsx"}:
        refuse_keys(data, ["encoding"], "no text file is read")
