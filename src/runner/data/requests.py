"""The rows that `runner.predict` answers, from a table or from a folder of files."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.columns import UnclearColumnsError, choose_columns, find_column
from runner.data.keys import NO_COLUMN
from runner.data.media import Kind, file_item, files_in
from runner.data.retrieval import text_files
from runner.data.retrieval.columns import named
from runner.data.sources import layout_of
from runner.data.tables import SUFFIXES, Layout, Place, Table, read_table, suffix_of
from runner.data.tables.table import Rows
from runner.data.text import cell_text

PATH_NAMES = ("path", "file", "file_name", "filename", "image", "audio")


@dataclass(frozen=True)
class Requests:
    table: Table
    # Makes a row's cells into a request, as `Predictor.read_row` takes it. None: the row is blank.
    request: Callable[[Mapping[str, Any], Place], Any]

    @classmethod
    def of_columns(cls, table: Table, columns: Sequence[str]) -> "Requests":
        def texts(cells: Mapping[str, Any], place: Place) -> tuple[str, ...] | None:
            found = tuple([cell_text(cells.get(column), place) for column in columns])
            return found if any(found) else None

        table.notes.append(f"Text column: {' + '.join(columns)}.")
        return cls(table, texts)


def open_texts(
    path: Path,
    data: DataConfig,
    names: Collection[str] = (),
    read: Callable[[Path, Layout], Table] = read_table,
) -> Table:
    """Opens a table, or else documents, of which each is one row."""
    if not path.is_dir() and suffix_of(path) not in set(text_files.DOCUMENT_SUFFIXES) - {".txt"}:
        return read(path, replace(layout_of(data, names), keeps_all=True))
    if not text_files.is_documents(path):
        raise UserError(
            f"{path} is not a folder of text files. Give one table, which ends in one of: "
            f"{', '.join(SUFFIXES)}."
        )
    return replace(text_files.as_table(path, data.encoding), columns=["path", "text"])


def passage_requests(path: Path, data: DataConfig, cut: text_files.Cut) -> Requests:
    """Makes a row of each passage of some documents. An empty document keeps a row."""
    documents = text_files.as_table(path, data.encoding)

    def rows() -> Rows:
        for place, row in documents.rows():
            for number, passage in enumerate(list(cut(row["text"])) or [""], 1):
                yield place, {"path": row["path"], "passage_number": number, "text": passage}

    table = replace(documents, columns=["path", "passage_number", "text"], rows=rows)
    return Requests.of_columns(table, ["text"])


def text_columns(table: Table, data: DataConfig, count: int | None) -> tuple[str, ...]:
    """`count` is how many texts the model takes, if that is known."""
    texts = None
    with suppress(UnclearColumnsError):  # a label column rules itself out as the text
        texts = choose_columns(table, data.model_copy(update={"label_column": None})).texts
    texts = (
        texts or choose_columns(table, data.model_copy(update={"label_column": NO_COLUMN})).texts
    )
    if count and len(texts) != count:
        settings = "data.text_column" + " and data.text_pair_column" * (count > 1)
        raise UserError(
            f"The model takes {count} text(s) in a row, and {table.source} seems to have "
            f"{len(texts)}. Its columns are {', '.join(table.columns)}. Set {settings}."
        )
    return texts


def text_requests(path: Path, data: DataConfig, count: int | None) -> Requests:
    table = open_texts(path, data)
    return Requests.of_columns(table, text_columns(table, data, count))


def pair_requests(
    table: Table, data: DataConfig, first: Sequence[str], second: Sequence[str]
) -> Requests:
    """`first` and `second` are the usual names of the two columns."""
    one = find_column(table, data, "text_column") or named(table, first)
    other = find_column(table, data, "text_pair_column") or named(table, second)
    is_named = one and other and one != other
    columns = (str(one), str(other)) if is_named else text_columns(table, data, 2)
    return Requests.of_columns(table, columns)


def file_requests(path: Path, data: DataConfig, kind: Kind) -> Requests:
    """Takes a folder of images or clips, one such file, or a table of their paths."""
    root = path if path.is_dir() else path.parent
    if path.is_dir() or path.suffix.lower() in kind.suffixes:
        table, column = _list_files(path, kind.suffixes, kind.noun), "path"
    else:
        table = read_table(path, replace(layout_of(data, PATH_NAMES), keeps_all=True))
        only = table.columns[0] if len(table.columns) == 1 else ""
        column = find_column(table, data, "text_column") or named(table, PATH_NAMES) or only
        if not column:
            raise UserError(
                f"Cannot tell which column of {path} has each {kind.noun}'s path. It has "
                f"{', '.join(table.columns)}. Set data.text_column."
            )

    def request(cells: Mapping[str, Any], place: Place) -> Sequence[Any] | None:
        if not (name := cell_text(cells.get(column), place)):
            return None
        if not (root / name).is_file():
            raise UserError(f"{place} names {root / name}, which is not a file. Correct it.")
        return (file_item(root / name),)

    return Requests(table, request)


def _list_files(path: Path, suffixes: Collection[str], noun: str) -> Table:
    root, every = (path, list(files_in(path))) if path.is_dir() else (path.parent, [path])
    files = [file for file in every if file.suffix.lower() in suffixes]
    if not files:
        raise UserError(f"{path} has no {noun}s, which end in one of: {', '.join(suffixes)}.")

    def rows() -> Rows:
        for number, file in enumerate(files, 1):
            yield Place(f"{path}, file", number), {"path": file.relative_to(root).as_posix()}

    skipped = len(every) - len(files)
    return Table(
        str(path), ["path"], rows, [f"{skipped} other file(s) are skipped."] * bool(skipped)
    )
