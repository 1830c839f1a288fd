"""Reads text, Markdown and HTML files as documents."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.keys import COLUMN_KEYS, refuse_keys
from runner.data.retrieval import columns
from runner.data.retrieval.collection import Document
from runner.data.sources import COMPANIONS, EVAL_NAMES, TRAIN_NAMES, split_name
from runner.data.tables import SUFFIXES, Place, Table, read_table, suffix_of
from runner.data.tables.decoding import find_encoding, read_lines, unpacked_name
from runner.data.tables.table import Rows

HTML_SUFFIXES = (".html", ".htm", ".xhtml")
DOCUMENT_SUFFIXES = (".txt", ".md", ".markdown", ".rst", ".text", *HTML_SUFFIXES)
ID_COLUMNS = ("path", "path_without_extension")  # by which judgements may name a file

Cut = Callable[[str], Iterable[str]]  # from a document to its passages


def is_text_folder(path: Path) -> bool:
    """Whether it holds documents, and not a data set's splits or a single table."""
    files = _files(path) if path.is_dir() else []
    texts = [file for file in files if suffix_of(file) in DOCUMENT_SUFFIXES]
    tables = [file for file in files if suffix_of(file) in SUFFIXES]
    usual = (*TRAIN_NAMES, *EVAL_NAMES)
    splits = [file for file in tables if split_name(unpacked_name(file).stem) in usual]
    documents = [file for file in texts if file not in splits and not _is_companion(file)]
    return len(documents) > max(len(splits), 1) or bool(texts and not tables)


def is_documents(path: Path) -> bool:
    """Whether it is a folder of documents, or one. A .txt file of several lines is a table."""
    if path.is_dir():
        return is_text_folder(path)
    if suffix_of(path) != ".txt":
        return suffix_of(path) in DOCUMENT_SUFFIXES
    lines = read_lines(path, "latin-1", are_rows=False)  # only the line breaks count
    return len(list(islice((line for line in lines if line.strip("\0\r\n\t ")), 2))) == 1


def read_document(file: Path, encoding: str | None) -> str:
    text = "".join(read_lines(file, find_encoding(file, encoding)[0], are_rows=False))
    if suffix_of(file) not in HTML_SUFFIXES:
        return text
    import html_text

    return str(html_text.extract_text(text))


def read_text_files(
    path: Path, data: DataConfig, reporter: Reporter, cut: Cut
) -> Iterator[Document]:
    keys = (*COLUMN_KEYS, "delimiter", "quoting", "header_line", "sheet")
    refuse_keys(data, () if data.queries or data.corpus else keys, f"{path} holds documents")
    files, long_files = _files(path), 0
    if others := [file for file in files if suffix_of(file) not in DOCUMENT_SUFFIXES]:
        if not data.corpus:
            _refuse_another_corpus(path, others)
        reporter.warn(
            f"{len(others)} file(s) are left out, such as {others[0]}. Only these are read: "
            f"{', '.join(DOCUMENT_SUFFIXES)}.",
            "files_skipped",
        )
    for file in (file for file in files if suffix_of(file) in DOCUMENT_SUFFIXES):
        passages = list(cut(read_document(file, data.encoding)))
        long_files += len(passages) > 1
        yield from map(Document, passages)
    if long_files:
        reporter.note(f"{long_files} long file(s) are split into passages that the model takes.")


def as_table(path: Path, encoding: str | None) -> Table:
    """Returns a row for each document, with its path."""
    root, every = path if path.is_dir() else path.parent, _files(path)
    files = [file for file in every if suffix_of(file) in DOCUMENT_SUFFIXES]

    def rows() -> Rows:
        for number, file in enumerate(files, 1):
            name = file.relative_to(root)
            names = (name.as_posix(), unpacked_name(name).with_suffix("").as_posix())
            cells = dict(zip(ID_COLUMNS, names, strict=True))
            yield Place(f"{path}, file", number), cells | {"text": read_document(file, encoding)}

    skipped = len(every) - len(files)
    notes = [f"{skipped} other file(s) are skipped."] if skipped else []
    return Table(str(path), [*ID_COLUMNS, "text"], rows, notes)


def _refuse_another_corpus(folder: Path, files: Iterable[Path]) -> None:
    for file in files:
        table = None
        if suffix_of(file) in SUFFIXES and file.parent == folder:
            with suppress(UserError):
                table = read_table(file)
        if table and columns.named(table, (*columns.BODY, *columns.QUERY)):
            raise UserError(
                f"{folder} has text files, and also the table {file.name}. Say "
                f"'data.path={file}' to read the table, or data.corpus=. to read the text files."
            )


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (file for file in sorted(path.rglob("*")) if file.is_file())
    return [file for file in files if "/." not in f"/{file.relative_to(path).as_posix()}"]


def _is_companion(file: Path) -> bool:
    return bool(COMPANIONS.fullmatch(file.name) and not re.search(r"\d", file.name))
