"""Which columns hold the text and the label. Inferred only where there is no doubt."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from runner.config import DataConfig
from runner.core.errors import UserError, suggest
from runner.data.keys import NO_COLUMN
from runner.data.tables import Table
from runner.data.tables.grid import NUMBER, repeated_values
from runner.data.tables.names import ID_NAMES, LABEL_NAMES, LABELS_OF_PAIRS, PAIR_NAMES, TEXT_NAMES


class UnclearColumnsError(UserError):
    """The table may be one for another task."""


@dataclass(frozen=True)
class Columns:
    texts: tuple[str, ...]  # one, or a pair
    labels: tuple[str, ...]  # none, one, or a 0/1 column for each label
    unused: tuple[str, ...]


def find_column(table: Table, data: DataConfig, setting: str) -> str | None:
    """Returns the column that `data.SETTING` names, ignoring case."""
    wanted: str | None = getattr(data, setting)
    if wanted is None or wanted in table.columns:
        return wanted
    by_name, key = _by_name(table), wanted.strip().casefold()
    if key not in by_name:
        if (setting, key) == ("label_column", NO_COLUMN):
            return None
        hint = suggest(wanted, table.columns)
        if setting == "label_column":
            hint += f" If the rows have no labels, say data.label_column={NO_COLUMN}."
        raise UserError(f"{table.source} has no column {wanted!r} (data.{setting}). {hint}")
    return by_name[key]


def choose_columns(table: Table, data: DataConfig, usual: Sequence[str] = LABEL_NAMES) -> Columns:
    """`usual` has the names that a label column usually has."""
    by_name, named = _by_name(table), partial(find_column, table, data)

    def only(candidates: Sequence[str], setting: str) -> str:
        if len(candidates) != 1:
            more = ", and data.text_pair_column if each row has two texts"
            if setting == "label":
                more = f", to {NO_COLUMN} if there is none"
            raise UnclearColumnsError(
                f"Cannot tell which column of {table.source} is the {setting}. It has "
                f"{', '.join(f'{name[:40]!r}' for name in table.columns)}. Set "
                f"data.{setting}_column{more}."
            )
        return candidates[0]

    text, pair, label = named("text_column"), named("text_pair_column"), named("label_column")
    seeks_label = data.label_column is None
    free = {
        key: name
        for key, name in by_name.items()
        if name not in (text, pair, label) and key not in ID_NAMES
    }
    if not table.has_header:
        labels, sentences = _by_content(table, list(free))
        text = text or only(sentences or list(free), "text")
        if seeks_label and (labels := [name for name in labels if name != text]):
            label = free.pop(only(labels, "label"))
    elif seeks_label and (keys := _label_names(free, usual)):
        label = free["label"] if "label" in free else only([free[key] for key in keys], "label")
        del free[label.strip().casefold()]
    if text is None:
        pairs = [keys for keys in PAIR_NAMES if set(keys) <= set(free)]
        if pairs and pair is None:
            text, pair = (free[key] for key in pairs[0])
        else:
            usual = [name for key, name in free.items() if key in TEXT_NAMES]
            if len(free) > 1:
                usual = [name for name in usual if _holds_text(table, name)]
            text = only(usual or list(free.values()), "text")
    texts = (text,) if pair is None else (text, pair)
    if len({*texts, label}) <= len(texts):
        raise UserError("data.text_column, text_pair_column and label_column must all differ.")
    unused = tuple(name for name in free.values() if name not in texts)
    if seeks_label and label is None and unused:
        only([], "label")
    return Columns(texts, (label,) if label else (), unused)


def _by_name(table: Table) -> dict[str, str]:
    return {name.strip().casefold(): name for name in table.columns}


def _label_names(keys: Collection[str], usual: Sequence[str]) -> list[str]:
    exact = [key for key in keys if key in usual]
    exact = exact or [key for text, key in LABELS_OF_PAIRS.items() if {text, key} <= set(keys)]
    return exact or [
        key for key in keys if re.fullmatch(r"(gold|true|sentiment|class)[ _]label", key)
    ]


def _holds_text(table: Table, name: str) -> bool:
    """A column named review may hold its number, and one named comment a remark now and then."""
    values = table.sample(name)
    return 2 * sum(bool(value) and not NUMBER.fullmatch(value) for value in values) >= len(values)


def _by_content(table: Table, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the columns whose values repeat as labels do, and those that hold running text."""
    columns = {name: table.sample(name) for name in names}
    labels = [name for name in names if repeated_values(columns[name])]
    texts = [n for n in names if n not in labels and not all(map(NUMBER.fullmatch, columns[n]))]
    return labels, [name for name in texts if " " in "".join(columns[name])] or texts
