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
from runner.data.columns import Columns, choose_columns
from runner.data.inline_labels import refuse_inline_labels
from runner.data.labels import FASTTEXT_MARK, NO_LABEL, WHOLE_NUMBER, normalise
from runner.data.other_tasks import multi_label_error
from runner.data.sampling import hold_out
from runner.data.sources import open_source
from runner.data.tables import Place, Table

Texts = tuple[str, ...]

MISSING_MARKS = {"na", "n/a", "#n/a", "null", "\\n"}  # as R, spreadsheets and databases write them
HALF_A_CHARACTER = re.compile(r"[\ud800-\udfff]")  # JSON allows it, and no tokenizer does


@dataclass(frozen=True, slots=True)
class Row:
    texts: Texts
    label: str | None
    place: Place
    identity: int


@dataclass(frozen=True)
class TextData:
    train: list[Row]
    evaluation: list[Row]
    class_names: list[str]


def read_text_data(
    data: DataConfig, seed: int, reporter: Reporter, head: Sequence[str] = ()
) -> TextData:
    """All the rows, before `data.max_train` and `data.max_eval` sample them.

    `head` has the model's classes, by which a label at the start of a text is detected.
    """
    source, reader = open_source(data), _RowReader(data, reporter, head)
    train = [row for table in source.train for row in reader.read(table)]
    evaluation = [row for table in source.evaluation for row in reader.read(table)]
    reader.check(source.name)
    if source.eval_split is None:
        chosen = hold_out({row.identity: row.label for row in train}, data.eval_fraction, seed)
        evaluation = [row for row in train if row.identity in chosen]
        train = [row for row in train if row.identity not in chosen]
    held_out = {row.identity for row in evaluation}
    if copies := [row for row in train if row.identity in held_out]:
        train = [row for row in train if row.identity not in held_out]
        reporter.warn(
            f"{len(copies)} training rows are also evaluation rows. They are left out of "
            f"training and calibration. The first: {copies[0].place}."
        )
    if not evaluation:
        raise UserError(
            f"{source.name} has too few rows with text to evaluate on. Add more, or check "
            "data.text_column."
        )

    split = f"the {source.eval_split} split" if source.eval_split else "held out by seed"
    reporter.note(
        f"Read {source.name}: {len(train)} rows for training, {len(evaluation)} for evaluation "
        f"({split})."
    )
    for note in source.notes():
        reporter.note(note)
    for columns in dict.fromkeys(reader.columns):
        reporter.note(
            f"Text: {' + '.join(columns.texts)}. Label: {columns.label or 'none'}."
            + (f" Not used: {', '.join(columns.unused)}." if columns.unused else "")
        )
    reporter.environment(data=source.name)
    return TextData(train, evaluation, reader.class_names)


def identity(texts: Texts) -> int:
    """Equal for texts that differ only in case and spacing. A number is cheaper to hold."""
    plain = "\n".join(" ".join(text.casefold().split()) for text in texts)
    return int.from_bytes(hashlib.blake2b(plain.encode(), digest_size=11).digest())


def check_text(text: str, place: Place) -> None:
    if len(text) > limits.ROW_CHARACTERS:
        raise limits.too_long(place)
    if not text.isascii() and HALF_A_CHARACTER.search(text):
        raise UserError(
            f"{place} has half of an escaped character, such as a cut emoji. Remove it."
        )


class _RowReader:
    def __init__(self, data: DataConfig, reporter: Reporter, head: Sequence[str]) -> None:
        self._data, self._reporter, self._head = data, reporter, head
        unlabelled = {NO_LABEL, *map(normalise, data.non_labels)}
        self._unlabelled = unlabelled - set(map(normalise, data.class_map or ()))
        self._normalise = cache(normalise)
        self._labels: dict[str | None, Place] = {}  # each with its first row
        self.columns: list[Columns] = []
        self.class_names: list[str] = []

    def read(self, table: Table) -> list[Row]:
        columns = choose_columns(table, self._data)
        self.columns.append(columns)
        names = table.class_names.get(columns.label or "", [])
        if names and self.class_names and names != self.class_names:
            raise UserError(
                f"{table.source} numbers its classes {', '.join(names[:12])}, and another split "
                f"{', '.join(self.class_names[:12])}. Save all splits with the same features."
            )
        self.class_names = self.class_names or names
        rows, blank = [], []
        for place, cells in table.rows():
            texts = tuple(_text(cells.get(column), place) for column in columns.texts)
            cell = cells.get(columns.label) if columns.label else ""
            if isinstance(cell, list):
                raise multi_label_error(place, cell)
            label = self._normalise(_text(cell, place))
            self._labels.setdefault(label, place)
            if label in self._unlabelled:
                label = None
            if any(texts):
                rows.append(Row(texts, label, place, identity(texts)))
            else:
                blank.append(place)
        if self._data.label_column is None:
            suspects = [(row.place, row.texts[0]) for row in rows if row.label is None]
            if len(suspects) < len(rows):  # among labelled rows, only fastText's mark is plain
                suspects = [(place, text) for place, text in suspects if FASTTEXT_MARK in text]
            refuse_inline_labels(suspects, self._head)
        if blank:
            self._reporter.warn(
                f"{len(blank)} rows have no text and are left out. The first: {blank[0]}."
            )
        if columns.label and (unlabelled := [row for row in rows if row.label is None]):
            advice = " If -1 is a class, list it in data.label_map." * (NO_LABEL in self._labels)
            self._reporter.warn(
                f"{len(unlabelled)} rows count as unlabelled, since their label is empty or "
                f"stands for none. The first: {unlabelled[0].place}.{advice}"
            )
        return rows

    def check(self, name: str) -> None:
        if len({len(columns.texts) for columns in self.columns}) > 1:
            raise UserError(
                f"One split of {name} has pairs of texts and another does not. Set "
                "data.text_column and data.text_pair_column."
            )
        if self._data.label_map is not None:
            return
        labels = {label for label in self._labels if label}
        for mark in sorted(labels & MISSING_MARKS):
            setting = f", or say 'data.label_map={{{mark}:null}}'" if mark.isalpha() else ""
            message = (
                f"{self._labels[mark]} has the label {mark!r}. If that means unlabelled, empty "
                f"those cells{setting}."
            )
            if all(map(WHOLE_NUMBER.fullmatch, labels - MISSING_MARKS)):
                raise UserError(message)
            self._reporter.warn(f"{message} It counts as a class.")
        if labels == {NO_LABEL, "1"}:
            raise UserError(
                f"{self._labels[NO_LABEL]} has the label -1, which usually means unlabelled, but "
                "the only other label is 1. If they are two classes, name them: "
                "'data.label_map={-1:negative,1:positive}'."
            )


def _text(value: Any, place: Place) -> str:
    if not isinstance(value, str):
        if isinstance(value, list | dict | bytes):
            raise UserError(
                f"{place} has a list, an object or bytes where a text or a label belongs."
            )
        is_missing = value is None or (isinstance(value, float) and math.isnan(value))
        return "" if is_missing else str(value)
    check_text(value, place)
    return value.strip()
