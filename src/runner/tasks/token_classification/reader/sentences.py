"""Reads tagged sentences from CoNLL columns or from tables, and plain texts as untagged ones."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, starmap
from operator import eq
from pathlib import Path
from typing import Any

from runner.config import DataConfig
from runner.core.errors import OtherTaskError, UserError
from runner.core.events import Reporter
from runner.data.columns import choose_columns, find_column
from runner.data.keys import NO_COLUMN, refuse_keys
from runner.data.labels import normalise
from runner.data.lists import written_list
from runner.data.requests import Requests, open_texts, text_columns
from runner.data.retrieval.columns import named
from runner.data.samples import SAMPLES
from runner.data.sources import OwnFormat, open_source
from runner.data.splits import split_rows
from runner.data.tables import Layout, Place, Table, read_table, suffix_of
from runner.data.tables.grid import NUMBER
from runner.data.tables.names import TEXT_NAMES
from runner.data.tables.table import SAMPLED_ROWS
from runner.data.text import cell_text, identity
from runner.data.words import word_spans
from runner.tasks.token_classification.reader import conll, offsets
from runner.tasks.token_classification.reader.names import NAMES, TAG_NAMES, WORD_NAMES
from runner.tasks.token_classification.reader.word_rows import (
    WordTable,
    by_sentence,
    unclear_tags_error,
)

SAMPLE = SAMPLES / "tagging"


@dataclass(frozen=True)
class Sentence:
    text: str
    spans: list[tuple[int, int]]  # each word's first character, and one past its last
    place: Place
    tags: list[str] | None = None
    lines: Sequence[int] = ()  # each word's own line, where it has one
    is_split: bool = False  # the data gave its words

    @classmethod
    def of_text(cls, text: str, place: Place) -> "Sentence":
        return cls(text, word_spans(text), place)

    @classmethod
    def of_words(
        cls,
        words: Sequence[str],
        place: Place,
        tags: list[str] | None = None,
        lines: Sequence[int] = (),
    ) -> "Sentence":
        spans, start = [], 0
        for word in words:
            spans.append((start, start + len(word)))
            start += len(word) + 1
        return cls(" ".join(words), spans, place, tags, lines, is_split=True)

    @cached_property
    def identity(self) -> int:
        return identity((self.text,))

    def place_of(self, word: int) -> Place:
        return self.place._replace(number=self.lines[word]) if self.lines else self.place


def read_sentences(
    data: DataConfig, reporter: Reporter, seed: int
) -> tuple[list[Sentence], list[Sentence], list[str]]:
    """Returns the training and the evaluation sentences, and the names of tags that are numbers."""
    refuse_keys(data, ["text_pair_column"], "a tagger takes one text")
    own = OwnFormat(partial(_read_file, data, asks=True), SAMPLE, conll.SUFFIXES)
    source = open_source(data, names=NAMES, own=own)
    rows = [
        [sentence for table in tables for sentence in _sentences(table, data) if sentence.spans]
        for tables in (source.train, source.evaluation)
    ]
    tables = source.train + source.evaluation
    names = {tuple(one.class_names.get(_tags_column(one, data) or "", ())) for one in tables}
    if len(names := names - {()}) > 1:
        raise UserError(
            f"The splits of {source.name} number their tags differently. Save them alike."
        )
    train, evaluation = split_rows(
        source, rows, data, reporter, seed, lambda one: (one.identity, not one.tags), "sentences"
    )
    if not any(sentence.tags for sentence in evaluation):
        source.refuse_labels_apart(data)
    return train, evaluation, list(next(iter(names), ()))


def sentence_requests(path: Path, data: DataConfig) -> Requests:
    """A request is a text, or a list of words where the file has split them."""
    table = open_texts(path, data, NAMES, partial(_read_file, data, asks=False))
    is_nested = offsets.is_label_studios(table)
    words = None if is_nested else _words_column(table, data)
    column = words or ("" if is_nested else text_columns(table, data, 1)[0])
    is_split = column.casefold() in WORD_NAMES

    def request(cells: Mapping[str, Any], place: Place) -> Sequence[Any] | None:
        cell = offsets.annotated_text(table, data, cells, place) if is_nested else cells.get(column)
        if is_split or _written_words(cell, place):
            words = [cell_text(word, place) for word in _as_list(cell, place)]
            return words or None
        # Not stripped, since the entities' offsets count from its start.
        return str(cell) if cell_text(cell, place) else None

    return Requests(table, request)


def _read_file(data: DataConfig, path: Path, layout: Layout, *, asks: bool) -> Table:
    suffix = suffix_of(path)
    may_be = suffix in (".txt", ".tsv", ".csv") and conll.looks_like_conll(path, layout)
    if suffix in conll.SUFFIXES or may_be:
        return conll.read_conll(path, layout, data.text_column, data.label_column, asks=asks)
    return by_sentence(read_table(path, layout), data, asks=asks)


def _words_column(table: Table, data: DataConfig) -> str | None:
    """Returns None if the rows are plain texts, in a column that is yet to be found."""
    if isinstance(table, WordTable):
        return "tokens"
    if given := find_column(table, data, "text_column"):
        return given
    if not (words := named(table, WORD_NAMES)):
        return None
    cells = [(row.get(words), place) for place, row in islice(table.rows(), SAMPLED_ROWS)]
    if any(_written_words(*cell) for cell in cells):
        return words
    # Beside a text, a column of this name may hold a count, or keywords.
    texts = [cell for cell, _ in cells if isinstance(cell, str) and not NUMBER.fullmatch(cell)]
    tags, (place, first) = _tags_column(table, data) or "", next(table.rows())
    is_tagged = len(_as_list(first.get(tags), place)) == len(_as_list(first.get(words), place)) > 1
    return words if any(texts) and (is_tagged or not named(table, TEXT_NAMES)) else None


def _tags_column(table: Table, data: DataConfig) -> str | None:
    if data.label_column == NO_COLUMN:
        return None
    if isinstance(table, WordTable):
        return "tags"
    return find_column(table, data, "label_column") or named(table, TAG_NAMES)


def _sentences(table: Table, data: DataConfig) -> Iterator[Sentence]:
    if not isinstance(table, WordTable) and (annotated := _annotated(table, data)):
        return annotated
    words, tags = _words_column(table, data), _tags_column(table, data)
    place, first = next(table.rows())
    has_classes = tags and len(_as_list(first.get(tags), place)) == 1
    if not words or (has_classes and not _written_words(first.get(words), place)):
        known = data.model_copy(update={"label_column": data.label_column or tags})
        chosen = choose_columns(table, known)
        words, tags = chosen.texts[0], next(iter(chosen.labels), None)
        counts = [len(_as_list(first.get(column or ""), place)) for column in (tags, words)]
        if tags and counts[0] == 1 < counts[1]:
            raise OtherTaskError(
                "text_classification",
                f"{table.source} has one label for each text, and no tag for each word.",
                "To use just its texts, say data.label_column=none.",
            )
    if not isinstance(table, WordTable):
        if not tags and data.label_column != NO_COLUMN:
            _refuse_unknown_tags(table, words)
        table.note_unused((words, tags))
    return _by_word(table, words, tags)


def _annotated(table: Table, data: DataConfig) -> Iterator[Sentence] | None:
    """Returns None unless the table gives its entities as offsets."""
    place, first = next(table.rows())
    tags = written_list(first.get(_tags_column(table, data) or ""), place)
    if tags and isinstance(tags[0], str | int):
        return None
    column = None if data.label_column == NO_COLUMN else offsets.entity_column(table, data)
    if not (column or offsets.is_label_studios(table)):
        return None
    table.notes.append(f"The entities in {table.source} are read from {column or 'no column'}.")
    table.note_unused((column, "data", "answer", data.text_column, named(table, TEXT_NAMES)))

    def sentence(place: Place, row: Mapping[str, Any]) -> Sentence:
        if not ((text := offsets.annotated_text(table, data, row, place)) and column):
            return Sentence.of_text(text, place)
        spans, tags = offsets.tagged_words(text, row, column, place)
        return Sentence(text, spans, place, tags)

    return starmap(sentence, table.rows())


def _refuse_unknown_tags(table: Table, words: str) -> None:
    """A column may hold the tags if it has an item for each word."""
    rows = list(islice(table.rows(), SAMPLED_ROWS))

    def lengths(column: str) -> list[int]:
        return [len(_as_list(row.get(column), place)) for place, row in rows]

    counts = lengths(words)
    others = [name for name in table.columns if name != words and name.casefold() not in TEXT_NAMES]
    if alike := [name for name in others if 2 * sum(map(eq, lengths(name), counts)) > len(rows)]:
        raise unclear_tags_error(table, alike)


def _by_word(table: Table, words_column: str, tags_column: str | None) -> Iterator[Sentence]:
    for place, row in table.rows():
        cell, tags = row.get(words_column), _as_list(row.get(tags_column or ""), place)
        if not (tags or _written_words(cell, place)):
            yield Sentence.of_text(cell_text(cell or None, place), place)
            continue
        words = [cell_text(word, place) for word in _as_list(cell, place)]
        if tags and len(tags) != len(words):
            raise UserError(
                f"{place} has {len(words)} words and {len(tags)} tags. Give one for each."
            )
        lines = row["lines"] if isinstance(table, WordTable) else ()
        yield Sentence.of_words(words, place, [_tag(one, place) for one in tags] or None, lines)


def _tag(cell: Any, place: Place) -> str:
    if not (text := cell_text(cell, place)):
        raise UserError(f"{place} has an empty tag. Write O for a word outside any entity.")
    return str(normalise(text)) if re.fullmatch(r"[\d.]+", text) else text


def _written_words(cell: Any, place: Place) -> list[Any] | None:
    """A text such as [1] is no list of words, and neither are Prodigy's tokens with offsets."""
    words = written_list(cell, place) or ()
    kinds = (dict, list) if isinstance(cell, list) else (dict, list, int, float)
    return None if not words or isinstance(words[0], kinds) else list(words)


def _as_list(cell: Any, place: Place) -> list[Any]:
    """A cell that spells no list has its items parted by spaces."""
    items = written_list(cell, place)
    return items if items is not None else [] if cell is None else str(cell).split()
