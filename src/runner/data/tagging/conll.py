"""Reads CoNLL's columns: a word and its tag on each line, and a blank line after each sentence."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from runner.core.errors import UserError
from runner.data.tables import Layout, Place, Table
from runner.data.tables.decoding import find_encoding, read_lines
from runner.data.tables.table import Rows

SUFFIXES = (
    *(".conll", ".conll2003", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes"),
    *(".train", ".dev", ".test", ".testa", ".testb"),
)
TAG = re.compile(r"O|[BIESLUM][-_]\S+", re.IGNORECASE)
HEADER = re.compile(r"(ner[ _]?)?(tags?|labels?)|ner|entity", re.IGNORECASE)
SENTENCE_NUMBER = re.compile(r"sent(ence)?[ _]?(#|id|idx|no\.?|num(ber)?)", re.IGNORECASE)
COLUMNS = ["tokens", "tags", "lines"]  # of a table whose sentences had a line for each word
DOCUMENT_START = "-DOCSTART-"
SAMPLED_LINES = 500


class Line(NamedTuple):
    number: int
    fields: list[str]


def looks_like_conll(path: Path, layout: Layout) -> bool:
    """For a .txt, .tsv or .csv file, which may also have a whole sentence on each line."""
    encoding = find_encoding(path, layout.encoding)[0]
    head = [line.fields for line in islice(_lines(path, encoding, layout), SAMPLED_LINES)]
    filled = [fields for fields in head if fields and not fields[0].startswith("#")]
    if filled and any(map(SENTENCE_NUMBER.fullmatch, filled[0])):
        return False
    tagged = sum(len(one) > 1 and any(map(TAG.fullmatch, one[1:])) for one in filled)
    are_short = all(len(one) <= 2 and " " not in "".join(one) for one in filled)
    return 2 * tagged > len(filled) or (are_short and [] in head)


def read_conll(
    path: Path, layout: Layout, word_column: str | None, tag_column: str | None
) -> Table:
    """Returns a row for each sentence. The columns count from 1, and are detected if None."""
    encoding, notes = find_encoding(path, layout.encoding)
    sentences, prefix = list(_sentences(_lines(path, encoding, layout))), f"{path}, line"
    if not sentences:
        raise UserError(f"{path} has no rows.")
    widths = [len(line.fields) for sentence in sentences for line in sentence]
    width = max(set(widths), key=widths.count)
    first = sentences[0][0]
    if HEADER.fullmatch(first.fields[-1]) and width > 1:
        sentences[0].pop(0)
    for line in (line for sentence in sentences for line in sentence):
        if len(line.fields) != width:
            raise UserError(
                f"{prefix} {line.number} has {len(line.fields)} field(s), and most lines have "
                f"{width}: {' '.join(line.fields)[:60]!r}. Give each word its tag, and part the "
                "fields with tabs if a word has a space."
            )
    rows = [line.fields for sentence in sentences for line in sentence]
    is_numbered = width > 2 and all(re.fullmatch(r"\d+([-.]\d+)?", row[0]) for row in rows)
    word = _column(word_column, "text", width, int(is_numbered))
    tagged = [n for n in range(word + 1, width) if all(TAG.fullmatch(row[n]) for row in rows)]
    # The last column, unless it is no tag, as where a comment or a lemma follows the tag.
    last_is_tag = 2 * sum(bool(TAG.fullmatch(row[-1])) for row in rows) > len(rows)
    usual = width - 1 if last_is_tag or not tagged else tagged[0]
    tag = None if width == 1 or tag_column == "none" else _column(tag_column, "label", width, usual)
    if width > 2 and tag is not None:
        notes.append(
            f"{path} has its words in column {word + 1} (data.text_column), and its tags in "
            f"column {tag + 1} (data.label_column)."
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

    return Table(str(path), COLUMNS, each, notes, has_header=False)


def _lines(path: Path, encoding: str, layout: Layout) -> Iterator[Line]:
    delimiter = layout.delimiter
    if not delimiter and path.suffix.lower() == ".csv":
        head = list(filter(str.strip, islice(read_lines(path, encoding), SAMPLED_LINES)))
        usual = (one for one in "\t;," if 2 * sum(one in text for text in head) > len(head))
        delimiter = next(usual, None)
    for number, text in enumerate(read_lines(path, encoding), 1):
        if not text.strip():
            fields = []
        elif delimiter in (",", ";"):
            fields = next(csv.reader([text], delimiter=delimiter))
        else:  # at no other white space, since a no-break space may be a word
            fields = text.split(delimiter or ("\t" if "\t" in text.strip() else " "))
        yield Line(number, list(filter(None, (field.strip(" \t\n") for field in fields))))


def _sentences(lines: Iterator[Line]) -> Iterator[list[Line]]:
    sentence: list[Line] = []
    for line in lines:
        if not line.fields or line.fields[0].startswith(DOCUMENT_START):
            yield from filter(None, [sentence])
            sentence = []
        elif sentence or not _is_comment(line.fields):
            sentence.append(line)
    yield from filter(None, [sentence])


def _is_comment(fields: list[str]) -> bool:
    return fields[0].startswith("#") and not TAG.fullmatch(fields[-1])


def _column(given: str | None, role: str, width: int, usual: int) -> int:
    if given is None:
        return usual
    if not (given.isdecimal() and 1 <= int(given) <= width):
        raise UserError(f"CoNLL columns have no names. Set data.{role}_column from 1 to {width}.")
    return int(given) - 1
