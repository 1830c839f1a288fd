"""Reads a folder of text files as documents."""

import re
from collections.abc import Iterator
from pathlib import Path

from runner.core.events import Reporter
from runner.data.search.collection import Document
from runner.data.sources import COMPANIONS, EVAL_NAMES, TRAIN_NAMES, split_name
from runner.data.tables import SUFFIXES
from runner.data.tables.decoding import find_encoding, read_lines

TEXT_SUFFIXES = (".txt", ".md", ".markdown", ".rst", ".text")
LONGEST_FILE_WORDS, PASSAGE_WORDS = 400, 200


def is_text_folder(path: Path) -> bool:
    """Whether it holds documents, and not a data set's splits or a single table."""
    files = _files(path) if path.is_dir() else []
    texts = [file for file in files if file.suffix.lower() in TEXT_SUFFIXES]
    tables = [file for file in files if file.suffix.lower() in SUFFIXES]
    splits = [file for file in tables if split_name(file.stem) in (*TRAIN_NAMES, *EVAL_NAMES)]
    documents = [file for file in texts if file not in splits and not _is_companion(file)]
    return len(documents) > max(len(splits), 1) or bool(texts and not tables)


def read_text_files(folder: Path, encoding: str | None, reporter: Reporter) -> Iterator[Document]:
    files, split_files = _files(folder), 0
    if others := [file for file in files if file.suffix.lower() not in TEXT_SUFFIXES]:
        reporter.warn(
            f"{len(others)} file(s) are left out, such as {others[0]}. Only these are read: "
            f"{', '.join(TEXT_SUFFIXES)}.",
            "files_skipped",
        )
    for file in (file for file in files if file.suffix.lower() in TEXT_SUFFIXES):
        text = "".join(read_lines(file, find_encoding(file, encoding)[0], are_rows=False)).strip()
        is_long = len(text.split()) > LONGEST_FILE_WORDS
        split_files += is_long
        yield from map(Document, _passages(text) if is_long else filter(None, [text]))
    if split_files:
        reporter.note(
            f"{split_files} file(s) have over {LONGEST_FILE_WORDS} words, and are split into "
            f"passages of up to {PASSAGE_WORDS}."
        )


def _files(folder: Path) -> list[Path]:
    found = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return [file for file in found if "/." not in f"/{file.relative_to(folder).as_posix()}"]


def _is_companion(file: Path) -> bool:
    return bool(COMPANIONS.fullmatch(file.name) and not re.search(r"\d", file.name))


def _passages(text: str) -> Iterator[str]:
    """Joins whole paragraphs while they fit, and cuts one that is too long by itself."""
    words: list[str] = []
    for paragraph in map(str.split, re.split(r"\n\s*\n", text)):
        for start in range(0, len(paragraph), PASSAGE_WORDS):
            part = paragraph[start : start + PASSAGE_WORDS]
            if len(words) + len(part) > PASSAGE_WORDS:
                yield " ".join(words)
                words = []
            words += part
    yield " ".join(words)
