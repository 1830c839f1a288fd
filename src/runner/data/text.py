"""Rows of text with their labels, split so that no evaluation row is ever trained on."""

from dataclasses import dataclass

from runner.config import DataConfig
from runner.data.columns import choose_columns
from runner.data.labels import NO_LABEL, normalise
from runner.data.sampling import hold_out
from runner.data.sources import open_source
from runner.data.tables import Table
from runner.errors import UserError
from runner.events import Reporter

Texts = tuple[str, ...]


@dataclass(frozen=True)
class Row:
    texts: Texts
    label: str | None
    place: str


@dataclass(frozen=True)
class TextData:
    train: list[Row]
    evaluation: list[Row]
    class_names: list[str]


def read_text_data(data: DataConfig, seed: int, reporter: Reporter) -> TextData:
    """All the rows, before `data.max_train` and `data.max_eval` sample them."""
    source = open_source(data)
    train = [row for table in source.train for row in _rows(table, data, reporter)]
    evaluation = [row for table in source.evaluation for row in _rows(table, data, reporter)]
    if len({len(row.texts) for row in train + evaluation}) > 1:
        raise UserError(
            f"One split of {source.name} has pairs of texts and another does not. Set "
            "data.text_column and data.text_pair_column."
        )
    if source.eval_split is None:
        train, evaluation = _hold_out(train, data.eval_fraction, seed)
    held_out = {identity(row.texts) for row in evaluation}
    unseen = [row for row in train if identity(row.texts) not in held_out]
    if len(unseen) < len(train):
        reporter.warn(
            f"{len(train) - len(unseen)} training rows are also evaluation rows. They are left "
            "out of training and calibration."
        )
    if not evaluation:
        raise UserError(f"{source.name} has too few rows to evaluate on. Add more.")

    first = (source.train + source.evaluation)[0]
    columns = choose_columns(first, data)
    split = f"the {source.eval_split} split" if source.eval_split else "held out by seed"
    reporter.note(
        f"Read {source.name}: {len(unseen)} rows for training, {len(evaluation)} for evaluation "
        f"({split})."
    )
    reporter.note(
        f"Text: {' + '.join(columns.texts)}. Label: {columns.label or 'none'}."
        + (f" Not used: {', '.join(columns.unused)}." if columns.unused else "")
    )
    reporter.environment(data=source.name)
    return TextData(unseen, evaluation, first.class_names.get(columns.label or "", []))


def identity(texts: Texts) -> Texts:
    """Equal for texts that differ only in case and spacing."""
    return tuple(" ".join(text.casefold().split()) for text in texts)


def _rows(table: Table, data: DataConfig, reporter: Reporter) -> list[Row]:
    columns = choose_columns(table, data)
    minus_one_is_a_class = NO_LABEL in map(normalise, data.label_map or ())
    rows, blank = [], []
    for place, cells in table.rows:
        values = [cells.get(column) for column in columns.texts]
        raw_label = cells.get(columns.label) if columns.label else None
        if any(isinstance(value, list | dict) for value in [*values, raw_label]):
            raise UserError(f"{place} has a list or an object where one text or label belongs.")
        texts = tuple("" if value is None else str(value).strip() for value in values)
        label = normalise(raw_label)
        if label == NO_LABEL and not minus_one_is_a_class:
            label = None
        if any(texts):
            rows.append(Row(texts, label, place))
        else:
            blank.append(place)
    if blank:
        reporter.warn(f"{len(blank)} rows have no text and are left out. The first: {blank[0]}.")
    if columns.label and (unlabelled := [row for row in rows if row.label is None]):
        reporter.warn(
            f"{len(unlabelled)} rows count as unlabelled, since their label is empty or -1. The "
            f"first: {unlabelled[0].place}. If -1 is a class, list it in data.label_map."
        )
    return rows


def _hold_out(rows: list[Row], fraction: float, seed: int) -> tuple[list[Row], list[Row]]:
    """Stratified by label, with the copies of a text on one side."""
    held_out = hold_out({identity(row.texts): row.label for row in rows}, fraction, seed)
    return (
        [row for row in rows if identity(row.texts) not in held_out],
        [row for row in rows if identity(row.texts) in held_out],
    )
