"""Reads tagged sentences from CoNLL columns or from tables, and plain texts as untagged ones."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from runner.config import DataConfig
from runner.core.errors import OtherTaskError, UserError
from runner.core.events import Reporter
from runner.data.columns import NO_COLUMN, choose_columns, find_column
from runner.data.labels import normalise
from runner.data.requests import Requests, open_texts, text_columns
from runner.data.search.columns import named
from runner.data.sources import OwnFormat, open_source
from runner.data.splits import split_rows
from runner.data.tables import Layout, Place, Table, read_table
from runner.data.tagging import conll
from runner.data.text import cell_text, identity

SAMPLE = Path(__file__).parent / "sample"
WORD_NAMES = ("tokens", "words")
TAG_NAMES = ("ner_tags", "tags", "ner", "labels", "ner_labels", "entities", "label")
ONE_WORD, ONE_TAG = ("word", "token"), ("ner_tag", "tag")
NAMES = (*WORD_NAMES, *TAG_NAMES, *ONE_WORD, *ONE_TAG)
WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|\S")


@dataclass(frozen=True)
class Sentence:
    text: str
    spans: list[tuple[int, int]]  # each word's first character, and one past its last
    place: Place
    tags: list[str] | None = None
    lines: Sequence[int] = ()  # each word's own line, where it has one

    @classmethod
    def of_text(cls, text: str, place: Place) -> "Sentence":
        return cls(text, [match.span() for match in WORD.finditer(text)], place)

    @classmethod
    def of_words(cls, words: Sequence[str], place: Place, *tagged: Any) -> "Sentence":
        spans, start = [], 0
        for word in words:
            spans.append((start, start + len(word)))
            start += len(word) + 1
        return cls(" ".join(words), spans, place, *tagged)

    @cached_property
    def identity(self) -> int:
        return identity((self.text,))

    def place_of(self, word: int) -> Place:
        return self.place._replace(number=self.lines[word]) if self.lines else self.place


def read_sentences(
    data: DataConfig, reporter: Reporter, seed: int
) -> tuple[list[Sentence], list[Sentence], list[str]]:
    """Returns the training and the evaluation sentences, and the names of tags that are numbers."""
    own = OwnFormat(partial(_read_file, data), SAMPLE, conll.SUFFIXES)
    source = open_source(data, names=NAMES, own=own)
    rows = [
        [sentence for table in tables for sentence in _sentences(table, data) if sentence.spans]
        for tables in (source.train, source.evaluation)
    ]
    tables = source.train + source.evaluation
    names = {tuple(table.class_names.get(_columns(table, data)[1] or "", ())) for table in tables}
    if len(names := names - {()}) > 1:
        raise UserError(
            f"The splits of {source.name} number their tags differently. Save them alike."
        )
    train, evaluation = split_rows(
        source, rows, data, reporter, seed, lambda one: (one.identity, not one.tags), "sentences"
    )
    return train, evaluation, list(next(iter(names), ()))


def sentence_requests(path: Path, data: DataConfig) -> Requests:
    """A request is a text, or a list of words where the file has split them."""
    table = open_texts(path, data, NAMES, partial(_read_file, data))
    unlabelled = data.model_copy(update={"label_column": None})
    words, tags = _columns(table, unlabelled)
    column = words or text_columns(table, data, 1)[0]
    if table.columns is conll.COLUMNS:
        table = replace(table, columns=conll.COLUMNS[:2])

    def request(cells: Mapping[str, Any], place: Place) -> Sequence[Any] | None:
        cell = cells.get(column)
        is_split = len(_as_list(cells.get(tags or ""))) > 1 or column == named(table, WORD_NAMES)
        if isinstance(cell, list) or is_split:
            words = [cell_text(word, place) for word in _as_list(cell)]
            return (words,) if words else None
        # Not stripped, since the entities' offsets count from its start.
        return (str(cell),) if cell_text(cell, place) else None

    return Requests(table, request)


def _read_file(data: DataConfig, path: Path, layout: Layout) -> Table:
    suffix = path.suffix.lower()
    may_be = suffix in (".txt", ".tsv", ".csv") and conll.looks_like_conll(path, layout)
    if suffix in conll.SUFFIXES or may_be:
        return conll.read_conll(path, layout, data.text_column, data.label_column)
    return _by_sentence(read_table(path, layout))


def _by_sentence(table: Table) -> Table:
    """Joins a table's rows into sentences, if each row is a word with its sentence's number."""
    numbers = next(filter(conll.SENTENCE_NUMBER.fullmatch, table.columns), None)
    words, tags = named(table, ONE_WORD + WORD_NAMES), named(table, ONE_TAG + TAG_NAMES)
    if not (numbers and words and tags) or len(_as_list(next(table.rows())[1].get(tags))) > 1:
        return table
    sentences: list[tuple[Place, dict[str, Any]]] = []
    last = None
    for place, row in table.rows():
        number = cell_text(row.get(numbers), place) or last  # some files give it only once
        if number != last or not sentences:
            sentences.append((place, {name: [] for name in conll.COLUMNS}))
        cells, last = (row.get(words), row.get(tags), place.number), number
        for name, cell in zip(conll.COLUMNS, cells, strict=True):
            sentences[-1][1][name].append(cell)
    return Table(table.source, conll.COLUMNS, sentences.__iter__, table.notes, has_header=False)


def _columns(table: Table, data: DataConfig) -> tuple[str | None, str | None]:
    """Returns the columns of the words and of the tags. With no words, the rows are plain texts."""
    if table.columns is conll.COLUMNS:
        return "tokens", None if data.label_column == NO_COLUMN else "tags"
    words = find_column(table, data, "text_column") or named(table, WORD_NAMES)
    if data.label_column == NO_COLUMN:
        return words, None
    return words, find_column(table, data, "label_column") or named(table, TAG_NAMES)


def _sentences(table: Table, data: DataConfig) -> Iterator[Sentence]:
    words_column, tags_column = _columns(table, data)
    first = next(table.rows())[1]
    has_classes = tags_column and len(_as_list(first.get(tags_column))) == 1
    if not words_column or (has_classes and isinstance(first.get(words_column), str)):
        chosen = choose_columns(table, data)
        words_column, tags_column = chosen.texts[0], next(iter(chosen.labels), None)
        if tags_column and len(_as_list(first.get(tags_column))) < len(
            _as_list(first[words_column])
        ):
            raise OtherTaskError(
                "text_classification",
                f"{table.source} has one label for each text, and no tag for each word.",
                "To use just its texts, say data.label_column=none.",
            )
    for place, row in table.rows():
        cell, tags = row.get(words_column), _as_list(row.get(tags_column or ""))
        if isinstance(cell, str) and not tags and not cell.startswith("["):
            yield Sentence.of_text(cell_text(cell, place), place)
            continue
        words = [cell_text(word, place) for word in _as_list(cell)]
        if tags and len(tags) != len(words):
            raise UserError(
                f"{place} has {len(words)} words and {len(tags)} tags. Give one for each."
            )
        lines = row["lines"] if table.columns is conll.COLUMNS else ()
        yield Sentence.of_words(words, place, [_tag(one, place) for one in tags] or None, lines)


def _tag(cell: Any, place: Place) -> str:
    if not (text := cell_text(cell, place)):
        raise UserError(f"{place} has an empty tag. Write O for a word outside any entity.")
    return str(normalise(text)) if re.fullmatch(r"[\d.]+", text) else text


def _as_list(cell: Any) -> list[Any]:
    """A cell of a CSV has a list as Python or JSON writes it, or items parted by spaces."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            cell = ast.literal_eval(cell)
    return cell if isinstance(cell, list) else [] if cell is None else str(cell).split()
