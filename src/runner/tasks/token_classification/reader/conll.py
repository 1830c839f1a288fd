"""Reads CoNLL's columns: a word and its tag on each line, and a blank line after each sentence."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

from runner.core.errors import UserError
from runner.data.keys import NO_COLUMN
from runner.data.tables import Layout, Place, grid, suffix_of
from runner.data.tables.decoding import find_encoding, read_lines
from runner.data.tables.delimited import NO_DELIMITER, SPELLED
from runner.data.tables.names import TEXT_NAMES
from runner.data.tables.table import Rows
from runner.tasks.token_classification.reader.names import (
    ONE_TAG,
    ONE_WORD,
    TAG_NAMES,
    WORD_NAMES,
    is_numbering,
)
from runner.tasks.token_classification.reader.tags import TAG, parse_tags
from runner.tasks.token_classification.reader.word_rows import WordTable

SUFFIXES = (
    *(".conll", ".conll2003", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes"),
    *(".train", ".dev", ".test", ".testa", ".testb"),
)
DOCUMENT_START = "-DOCSTART-"
SAMPLED_LINES, USUAL_SHARE, USUAL_WORD_LENGTH = 500, 0.9, 12
CONLLU_WIDTH, CONLLU_TAG = 10, 3
WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")  # in CoNLL-U, 3-4 and 3.1 stand for no word of their own
PHRASE_TYPES = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"}


class Line(NamedTuple):
    number: int
    fields: list[str]


def looks_like_conll(path: Path, layout: Layout) -> bool:
    """For a .txt, .tsv or .csv file, which may also be a table with a sentence in each row."""
    if SPELLED.get(layout.delimiter or "") == NO_DELIMITER:
        return False
    encoding = find_encoding(path, layout.encoding)[0]
    head = list(islice(_lines(path, encoding, layout), SAMPLED_LINES))
    header = _header(head, layout)
    start = header.number if header else 0
    rows = [line.fields for one in _sentences(head[start:]) for line in one]
    if not rows:
        return False
    width = Counter(map(len, rows)).most_common(1)[0][0]
    usual = [row for row in rows if len(row) == width]
    has_tags = bool(_tag_columns(usual, 1, USUAL_SHARE))
    names = [name.casefold() for name in header.fields] if header else []
    # Beside a text, a column named `words` may hold a count.
    word = min(_named(names, (*TEXT_NAMES, *ONE_WORD, *WORD_NAMES), 0), width - 1)
    are_words = len(usual) >= USUAL_SHARE * len(rows) and _are_words([row[word] for row in usual])
    if header:
        is_named = names[word] in ONE_WORD
        return are_words and (is_named or has_tags) and not any(map(is_numbering, names))
    has_sentences = len(rows) > 1.5 * len(list(_sentences(head))) > 1.5
    has_spaces = any(" " in field for row in usual for field in row)
    return are_words and (has_tags or (has_sentences and not has_spaces))


def read_conll(
    path: Path, layout: Layout, word_column: str | None, tag_column: str | None, *, asks: bool
) -> WordTable:
    """Returns a row for each sentence. Unless it `asks`, it takes the first of the likely tags."""
    encoding, notes = find_encoding(path, layout.encoding)
    lines, prefix = list(_lines(path, encoding, layout)), f"{path}, line"
    header = _header(lines[:SAMPLED_LINES], layout)
    names = [name.casefold() for name in header.fields] if header else []
    sentences = list(_sentences(lines[header.number if header else 0 :]))
    if not sentences:
        raise UserError(f"{path} has no rows.")
    rows = [line.fields for sentence in sentences for line in sentence]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    for line in (line for sentence in sentences for line in sentence if len(line.fields) != width):
        raise UserError(
            f"{prefix} {line.number} has {len(line.fields)} field(s), and most lines have "
            f"{width}: {' '.join(line.fields)[:60]!r}. Give each word its tag, and part the "
            "fields with tabs if a word has a space."
        )
    is_numbered = width > 2 and all(WORD_NUMBER.fullmatch(row[0]) for row in rows)
    if is_conllu := is_numbered and width == CONLLU_WIDTH:
        sentences = [[line for line in one if line.fields[0].isdecimal()] for one in sentences]
    word = _column(word_column, "text", width, names)
    if word is None:
        word = _named(names, (*ONE_WORD, *WORD_NAMES, *TEXT_NAMES), int(is_numbered))
    tag = None
    if tag_column != NO_COLUMN:
        tag = _column(tag_column, "label", width, names)
        if tag is None and is_conllu:
            tag = None if all(row[CONLLU_TAG] == "_" for row in rows) else CONLLU_TAG
        elif tag is None and width > word + 1:
            tag = _named(names, (*ONE_TAG, *TAG_NAMES), -1)
            tag = tag if tag >= 0 else _likely_tag(path, rows, word, asks=asks)
    if width > 2 and tag is not None:
        notes.append(
            f"{path} has its words in column {word + 1} (data.text_column), and its tags in "
            f"column {tag + 1} (data.label_column). Its other columns are not used."
        )

    def each() -> Rows:
        for lines in filter(None, sentences):
            yield (
                Place(prefix, lines[0].number),
                {
                    "tokens": [line.fields[word] for line in lines],
                    "tags": None if tag is None else [line.fields[tag] for line in lines],
                    "lines": [line.number for line in lines],
                },
            )

    return WordTable(str(path), ["tokens", "tags"], each, notes, has_header=False)


def _header(head: Sequence[Line], layout: Layout) -> Line | None:
    if layout.header_line is not None:
        return next((line for line in head if line.number == layout.header_line), None)
    filled = [line for line in head if line.fields and not line.fields[0].startswith("#")]
    if filled and [name.casefold() for name in filled[0].fields] in [[one] for one in TEXT_NAMES]:
        return filled[0]
    found = grid.named_header([(number, fields) for number, fields in filled], layout)
    if not found or any(map(TAG.fullmatch, found[1])):
        return None
    # A word may be "text" or "label", so a header further down must follow a title.
    above = (line.fields for line in filled if line.number < found[0])
    return None if any(len(fields) == len(found[1]) for fields in above) else Line(*found)


def _are_words(cells: Sequence[str]) -> bool:
    is_spaced = sum(" " in cell or cell.startswith(("['", '["')) for cell in cells)
    return 2 * is_spaced < len(cells) and median(map(len, cells)) <= USUAL_WORD_LENGTH


def _tag_columns(rows: Sequence[list[str]], first: int, share: float) -> list[int]:
    """Ids such as S-1000 have the form of a tag too, but are all different."""
    places = []
    for place in range(first, len(rows[0])):
        tags = [row[place] for row in rows if TAG.fullmatch(row[place])]
        if len(tags) >= share * len(rows) and ("O" in tags or len(set(tags)) < len(tags)):
            places.append(place)
    return places


def _likely_tag(path: Path, rows: Sequence[list[str]], word: int, *, asks: bool) -> int:
    """Returns the column with entities, or else the last. CoNLL-2003 has its phrases before it."""
    tagged = _tag_columns(rows, word + 1, 0.5)
    kinds = {n: {tag.kind for tag in parse_tags({row[n] for row in rows}).values()} for n in tagged}
    with_entities = [place for place in tagged if kinds[place] - PHRASE_TYPES - {""}]
    if with_entities[1:] and asks:
        raise UserError(
            f"{path} has tags in the columns {' and '.join(str(n + 1) for n in with_entities)}. "
            f"Say which to use, such as data.label_column={with_entities[0] + 1}."
        )
    return next(iter(with_entities), tagged[-1] if tagged else len(rows[0]) - 1)


def _lines(path: Path, encoding: str, layout: Layout) -> Iterator[Line]:
    delimiter = SPELLED.get(layout.delimiter or "", layout.delimiter)
    if not delimiter and suffix_of(path) in (".csv", ".tsv"):
        head = list(filter(str.strip, islice(read_lines(path, encoding), SAMPLED_LINES)))
        marks = "\t;," if suffix_of(path) == ".csv" else "\t"
        usual = (one for one in marks if 2 * sum(one in text for text in head) > len(head))
        delimiter = next(usual, None)
    has_quotes = delimiter in (",", ";") if layout.quoting is None else layout.quoting
    for number, text in enumerate(read_lines(path, encoding), 1):
        # At no other white space, since a no-break space may be a word.
        mark = delimiter or ("\t" if "\t" in text.strip() else " ")
        fields = next(csv.reader([text], delimiter=mark), []) if has_quotes else text.split(mark)
        yield Line(number, list(filter(None, (field.strip(" \t\n") for field in fields))))


def _sentences(lines: Sequence[Line]) -> Iterator[list[Line]]:
    filled = (line.fields for line in lines if line.fields)
    words = [fields for fields in filled if not fields[0].startswith(("#", DOCUMENT_START))]
    widths, tags = set(map(len, words)), {fields[-1] for fields in words}

    def is_comment(fields: list[str]) -> bool:
        """A hashtag is a word, and so is a lone # with a tag."""
        is_word = fields[0] != "#" or fields[-1] in tags or TAG.fullmatch(fields[-1])
        has_a_words_form = len(fields) in widths and " " not in fields[0]
        return fields[0].startswith("#") and not (has_a_words_form and is_word)

    sentence: list[Line] = []
    for line in lines:
        if not line.fields or line.fields[0].startswith(DOCUMENT_START):
            yield from filter(None, [sentence])
            sentence = []
        elif sentence or not is_comment(line.fields):
            sentence.append(line)
    yield from filter(None, [sentence])


def _named(names: Sequence[str], usual: Sequence[str], otherwise: int) -> int:
    return next((names.index(name) for name in usual if name in names), otherwise)


def _column(given: str | None, role: str, width: int, names: Sequence[str]) -> int | None:
    if given is None:
        return None
    if given.casefold() in names:
        return names.index(given.casefold())
    if not (given.isdecimal() and 1 <= int(given) <= width):
        raise UserError(f"No column is {given!r}. Set data.{role}_column from 1 to {width}.")
    return int(given) - 1
