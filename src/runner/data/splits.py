"""Splits any kind of rows so that no evaluation row is trained on."""

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol, TypeVar

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.sampling import hold_out
from runner.data.sources import Source
from runner.data.tables import Place
from runner.records.facts import Facts


class Identified(Protocol):
    @property
    def place(self) -> Place: ...
    @property
    def identity(self) -> int: ...


RowT = TypeVar("RowT", bound=Identified)


def split_rows(
    source: Source,
    rows: Sequence[list[RowT]],
    data: DataConfig,
    reporter: Reporter,
    seed: int,
    stratum: Callable[[RowT], tuple[Hashable, Hashable]],
    unit: str = "rows",
) -> tuple[list[RowT], list[RowT]]:
    """Takes and returns the training rows and the evaluation rows.

    `stratum` gives the key by which rows are held out together, and the class to balance.
    """
    train, evaluation = rows
    if source.eval_split is None:
        chosen = hold_out(dict(map(stratum, train)), data.eval_fraction, seed)
        evaluation = [row for row in train if stratum(row)[0] in chosen]
        train = [row for row in train if stratum(row)[0] not in chosen]
    held_out = {row.identity for row in evaluation}
    if copies := [row for row in train if row.identity in held_out]:
        train = [row for row in train if row.identity not in held_out]
        reporter.warn(
            f"{len(copies)} training {unit} are also evaluation {unit}. They are left out of "
            f"training and calibration. The first: {copies[0].place}.",
            "train_eval_overlap",
        )
    if not evaluation:
        raise UserError(
            f"{source.name} has too few {unit} with text to evaluate on. Add more, or check "
            "data.text_column."
        )
    unnamed = "held out by seed" if len(train) else "all of them"
    split = f"the {source.eval_split} split" if source.eval_split else unnamed
    reporter.note(
        f"Read {source.name}: {len(train)} {unit} for training, {len(evaluation)} for evaluation "
        f"({split})."
    )
    for note in source.notes():
        reporter.note(note)
    reporter.facts(Facts(data=source.name))
    return train, evaluation
