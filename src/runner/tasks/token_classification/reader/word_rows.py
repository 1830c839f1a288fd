"""Joins the rows of a table that has one for each word into sentences."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.columns import find_column
from runner.data.keys import NO_COLUMN
from runner.data.labels import WHOLE_NUMBER, normalise
from runner.data.retrieval.columns import named
from runner.data.tables import Place, Table
from runner.data.tables.names import TEXT_NAMES
from runner.tasks.token_classification.reader.names import (
    ONE_TAG,
    ONE_WORD,
    TAG_NAMES,
    WORD_NAMES,
    is_numbering,
)
from runner.tasks.token_classification.reader.tags import TAG

LONGEST_UNBROKEN = 200  # words. With more, the ends of the sentences were not recognised


class WordTable(Table):
    """A row is a sentence: its `tokens`, their `tags` or None, and the `lines` they were on."""


def by_sentence(table: Table, data: DataConfig, *, asks: bool) -> Table:
    """Returns any other table as it is. Unless it `asks`, it needs no column of tags."""
    words = find_column(table, data, "text_column")
    words = words or named(table, ONE_WORD + WORD_NAMES + TEXT_NAMES)
    tags = find_column(table, data, "label_column") or named(table, ONE_TAG + TAG_NAMES)
    if not (words and _has_a_word_in_each_row(table, words, tags)):
        return table
    numbering = [name for name in table.columns if is_numbering(name) and name not in (words, tags)]
    others = [name for name in table.columns if name not in (words, tags, *numbering)]
    if data.label_column == NO_COLUMN:
        tags = None
    elif asks and others and not tags:
        raise unclear_tags_error(table, others)
    if asks:
        table.note_unused((words, tags, *numbering))
    rows, sentences = list(table.rows()), []
    starts = sorted({0, *_starts(rows, numbering)})
    if len(starts) == 1 and len(rows) > LONGEST_UNBROKEN:
        raise UserError(
            f"{table.source} has a row for each word, and nothing shows where a sentence ends. "
            "Number the sentences in a column named sentence_id."
        )
    kept = [name for name in (*numbering, *others) if name not in ("tokens", "tags", "lines")]
    for start, end in pairwise([*starts, len(rows)]):
        places, cells = zip(*rows[start:end], strict=True)
        lists = {name: [row.get(name) for row in cells] for name in (*kept, words, tags) if name}
        own = {"tokens": lists[words], "tags": lists.get(tags or "")}
        sentences.append((places[0], lists | own | {"lines": [place.number for place in places]}))
    columns = ["tokens", "tags", *kept]
    return WordTable(table.source, columns, sentences.__iter__, table.notes, has_header=False)


def unclear_tags_error(table: Table, columns: Sequence[str]) -> UserError:
    return UserError(
        f"Cannot tell whether {' or '.join(map(repr, columns))} in {table.source} holds the tags. "
        f"Set data.label_column, to {NO_COLUMN} if no column does."
    )


def _has_a_word_in_each_row(table: Table, words: str, tags: str | None) -> bool:
    cells = table.sample(words)
    if 2 * sum(" " in cell or (cell[:1] == "[" and len(cell) > 2) for cell in cells) >= len(cells):
        return False
    if (text := named(table, TEXT_NAMES)) and text != words and not is_numbering(text):
        return False
    tagged = table.sample(tags) if tags else []
    if words.casefold() in ONE_WORD or (tagged and all(map(TAG.fullmatch, tagged))):
        return True
    return bool(tags) and words.casefold() in WORD_NAMES and any(map(is_numbering, table.columns))


def _starts(
    rows: Sequence[tuple[Place, dict[str, Any]]], numbering: Sequence[str]
) -> Iterator[int]:
    """Yields the rows that start a sentence."""
    gaps = pairwise(place.number for place, _ in rows)
    after_blank = [n for n, (last, line) in enumerate(gaps, 1) if line > last + 1]
    starts = []
    for name in numbering:
        values, last = [], None
        for _, row in rows:  # some files give a sentence's number only once
            values.append(last := normalise(row.get(name)) or last)
        pairs = list(enumerate(pairwise(values), 1))
        changes = [n for n, (one, other) in pairs if one != other]
        if len(changes) < len(pairs):
            starts += changes
        elif all(WHOLE_NUMBER.fullmatch(str(value)) for value in values):  # it counts the words
            starts += [n for n, (one, other) in pairs if int(str(other)) < int(str(one))]
    yield from starts or after_blank
