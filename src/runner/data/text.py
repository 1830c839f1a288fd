"""Rows of text with their labels, split so that no evaluation row is ever trained on."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from runner.config import DataConfig
from runner.core import limits
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data import other_tasks
from runner.data.columns import Columns, UnclearColumnsError, choose_columns
from runner.data.inline_labels import refuse_inline_labels
from runner.data.labels import FASTTEXT_MARK, MISSING_MARKS, NO_LABEL, WHOLE_NUMBER, normalise
from runner.data.lists import written_list
from runner.data.sources import open_source
from runner.data.splits import split_rows
from runner.data.tables import Place, Table

Texts = tuple[str, ...]

HALF_A_CHARACTER = re.compile(r"[\ud800-\udfff]")  # JSON allows it, and no tokenizer does


@dataclass(frozen=True, slots=True)
class Row:
    texts: Texts
    label: Any  # a class, a tuple of labels or a score. None: the row is unlabelled
    place: Place
    identity: int


@dataclass(frozen=True)
class TextData:
    train: list[Row]
    evaluation: list[Row]
    class_names: list[str]
    spellings: dict[str, str]  # of each normalised label, as it is first written


def read_text_data(reader: "RowReader", seed: int) -> TextData:
    """Returns all the rows, before `data.max_train` and `data.max_eval` sample them."""
    data, reporter, source = reader.data, reader.reporter, open_source(reader.data)
    train = [row for table in source.train for row in reader.read(table)]
    evaluation = [row for table in source.evaluation for row in reader.read(table)]
    reader.check(source.name)

    def stratum(row: Row) -> tuple[int, Any]:
        """Only classes are stratified: scores and sets of labels repeat too seldom."""
        return row.identity, row.label if type(row.label) is str else row.label is None

    train, evaluation = split_rows(source, (train, evaluation), data, reporter, seed, stratum)
    if all(row.label is None for row in evaluation):
        source.refuse_labels_apart(data)
    for columns in dict.fromkeys(reader.columns):
        reporter.note(
            f"Text column: {' + '.join(columns.texts)}. "
            f"Label column: {', '.join(columns.labels) or 'none'}."
            + (f" Not used: {', '.join(columns.unused)}." if columns.unused else "")
        )
    return TextData(train, evaluation, reader.class_names, reader.spellings)


def identity(texts: Texts) -> int:
    """Returns a hash that is equal for texts that differ only in case and spacing."""
    plain = "\n".join(" ".join(text.casefold().split()) for text in texts)
    return int.from_bytes(hashlib.blake2b(plain.encode(), digest_size=11).digest())


def row_key(row_identity: int) -> int:
    return row_identity % 2**64


def check_text(text: str, place: object) -> None:
    if len(text) > limits.ROW_CHARACTERS:
        raise limits.too_long(place)
    if not text.isascii() and HALF_A_CHARACTER.search(text):
        raise UserError(
            f"{place} has half of an escaped character, such as a cut emoji. Remove it."
        )


class RowReader:
    """Reads tables whose rows have one class each. Subclasses read other kinds of label.

    `head` has the names of the model's classes, if it has any.
    """

    def __init__(self, data: DataConfig, reporter: Reporter, head: Sequence[str] = ()) -> None:
        self.data, self.reporter, self._head = data, reporter, head
        unlabelled = {NO_LABEL, *map(normalise, data.non_labels)}
        if NO_LABEL in map(normalise, head):
            unlabelled = set(map(normalise, data.non_labels))
        self._unlabelled = unlabelled - set(map(normalise, data.class_map or ()))
        self._normalise = cache(normalise)
        self._labels: dict[str, Place] = {}  # each with its first row
        self._blank_rows, self._unlabelled_rows = list[Place](), list[Place]()
        self.columns: list[Columns] = []
        self.class_names: list[str] = []
        self.spellings: dict[str, str] = {}

    def read(self, table: Table) -> list[Row]:
        self.columns.append(columns := self._choose_columns(table))
        names = table.class_names.get("".join(columns.labels), [])
        if names and self.class_names and names != self.class_names:
            raise UserError(
                f"{table.source} numbers its classes {', '.join(names[:12])}, and another split "
                f"{', '.join(self.class_names[:12])}. Save all splits with the same features."
            )
        self.class_names = self.class_names or names
        rows = []
        self._labels_in_table: dict[str, Place] = {}
        for place, cells in table.rows():
            texts = tuple(cell_text(cells.get(column), place) for column in columns.texts)
            if not any(texts):
                self._blank_rows.append(place)
                continue
            values = [cells.get(column) for column in columns.labels]
            label = self._read_label(values, place) if values else None
            rows.append(Row(texts, label, place, identity(texts)))
            self._unlabelled_rows += [place] * (bool(values) and label is None)
        _refuse_half_empty_pairs(table, columns, rows)
        if not names:
            self._check_minus_one()
        if self.data.label_column is None:
            suspects = [(row.place, row.texts[0]) for row in rows if row.label is None]
            if len(suspects) < len(rows):  # among labelled rows, only fastText's mark is plain
                suspects = [(place, text) for place, text in suspects if FASTTEXT_MARK in text]
            refuse_inline_labels(suspects, self._head)
        return rows

    def check(self, source: str) -> None:
        """Called once every table is read."""
        if len({len(columns.texts) for columns in self.columns}) > 1:
            raise UserError(
                f"One split of {source} has pairs of texts and another does not. Set "
                "data.text_column and data.text_pair_column."
            )
        if self.data.label_map is None:
            self._check_labels()
        if blank := self._blank_rows:
            text = f"{len(blank)} rows have no text and are left out. The first: {blank[0]}."
            self.reporter.warn(text, "blank_rows")
        if unlabelled := self._unlabelled_rows:
            advice = " If -1 is a class, list it in data.label_map." * (NO_LABEL in self._labels)
            self.reporter.warn(
                f"{len(unlabelled)} rows count as unlabelled, since their label is empty or "
                f"stands for none. The first: {unlabelled[0]}.{advice}",
                "unlabelled_rows",
            )

    def _choose_columns(self, table: Table) -> Columns:
        try:
            return choose_columns(table, self.data)
        except UnclearColumnsError as error:
            other_tasks.detect_from_columns(table, str(error))
            raise

    def _read_label(self, cells: Sequence[Any], place: Place) -> Any:
        if isinstance(cells[0], list) or (
            not self.data.class_map and written_list(cells[0], place)
        ):
            raise other_tasks.multi_label_error(place, cells[0])
        if label := self._take_label(cell_text(cells[0], place)):
            self._labels.setdefault(label, place)
            self._labels_in_table.setdefault(label, place)
        return None if label in self._unlabelled else label

    def _take_label(self, text: str) -> str | None:
        """Returns the normalised label, and notes how the data spells it."""
        if label := self._normalise(text):
            self.spellings.setdefault(label, text)
        return label

    def _check_labels(self) -> None:
        labels = set(self._labels)
        if not self.class_names and not labels <= {NO_LABEL, *map(normalise, self._head)}:
            other_tasks.detect_from_labels(self._labels)
        for mark in sorted(labels & MISSING_MARKS):
            setting = f", or say 'data.label_map={{{mark}:null}}'" if mark.isalpha() else ""
            message = (
                f"{self._labels[mark]} has the label {mark!r}. If that means unlabelled, empty "
                f"those cells{setting}."
            )
            if all(map(WHOLE_NUMBER.fullmatch, labels - MISSING_MARKS)):
                raise UserError(message)
            self.reporter.warn(f"{message} It counts as a class.", "doubtful_label")

    def _check_minus_one(self) -> None:
        """A split whose labels are withheld has only -1. Among other numbers, it may be a class."""
        labels = self._labels_in_table
        is_listed = NO_LABEL in map(normalise, self.data.label_map or ())
        if is_listed or NO_LABEL not in self._unlabelled & labels.keys() or len(labels) == 1:
            return
        if all(map(WHOLE_NUMBER.fullmatch, labels)):
            pairs = ",".join(f"{label}:{label}" for label in sorted(labels, key=int))
            raise UserError(
                f"{labels[NO_LABEL]} has the label -1, which may be a class or may mean "
                f"unlabelled. Say 'data.label_map={{{pairs}}}' if it is a class, or "
                "'data.label_map={-1:null}' if it is not."
            )


def _refuse_half_empty_pairs(table: Table, columns: Columns, rows: Sequence[Row]) -> None:
    for index, column in enumerate(columns.texts):
        if rows[1:] and not any(row.texts[index] for row in rows):
            raise UserError(
                f"The column {column!r} of {table.source} is empty in every row. Fill it, or "
                "remove it if the rows are single texts."
            )


def cell_text(value: Any, place: Place) -> str:
    if not isinstance(value, str):
        if isinstance(value, list | dict | bytes):
            raise UserError(f"{place} has a list, an object or bytes in place of a text or label.")
        is_missing = value is None or (isinstance(value, float) and math.isnan(value))
        return "" if is_missing else str(value)
    check_text(value, place)
    return value.strip()
