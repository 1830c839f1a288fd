"""Which columns hold the text and the label. Inferred only where there is no doubt."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from runner.config import DataConfig
from runner.data.tables import Table
from runner.errors import UserError, suggest

LABEL_NAMES = ("label", "labels", "class", "target", "sentiment", "category")
TEXT_NAMES = ("sentence", "text", "review", "content", "comment")
PAIR_NAMES = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text", "text_pair"),
    ("text1", "text2"),
    ("text_a", "text_b"),
)
ID_NAMES = ("id", "idx", "index", "unnamed: 0", "__index_level_0__")


@dataclass(frozen=True)
class Columns:
    texts: tuple[str, ...]  # one, or a pair
    label: str | None
    unused: tuple[str, ...]


def find_column(table: Table, data: DataConfig, setting: str) -> str | None:
    """The column that `data.SETTING` names, in any case."""
    wanted: str | None = getattr(data, setting)
    if wanted is None or wanted in table.columns:
        return wanted
    by_name = {name.casefold(): name for name in table.columns}
    if wanted.casefold() not in by_name:
        raise UserError(
            f"{table.source} has no column {wanted!r} (data.{setting}). "
            f"{suggest(wanted, table.columns)}"
        )
    return by_name[wanted.casefold()]


def choose_columns(table: Table, data: DataConfig) -> Columns:
    by_name = {name.casefold(): name for name in table.columns}
    named = partial(find_column, table, data)

    def only(candidates: Sequence[str], setting: str) -> str:
        if len(candidates) != 1:
            raise UserError(
                f"Cannot tell which column of {table.source} is the {setting}. Its first line "
                f"names {', '.join(f'{name[:40]!r}' for name in table.columns)}. Set "
                f"data.{setting}_column, or add a header line such as text,label."
            )
        return candidates[0]

    text, pair, label = named("text_column"), named("text_pair_column"), named("label_column")
    free = {
        key: name
        for key, name in by_name.items()
        if name not in (text, pair, label) and key not in ID_NAMES
    }
    if label is None and (usual := [key for key in free if key in LABEL_NAMES]):
        label = free["label"] if "label" in free else only([free[key] for key in usual], "label")
        del free[label.casefold()]
    if text is None:
        pairs = [keys for keys in PAIR_NAMES if set(keys) <= set(free)]
        if pairs and pair is None:
            text, pair = (free[key] for key in pairs[0])
        else:
            usual = [name for key, name in free.items() if key in TEXT_NAMES]
            text = only(usual or (list(free.values()) if label else []), "text")
    texts = (text,) if pair is None else (text, pair)
    if len({*texts, label}) <= len(texts):
        raise UserError("data.text_column, text_pair_column and label_column must all differ.")
    unused = tuple(name for name in free.values() if name not in texts)
    if label is None and unused:
        only([], "label")
    return Columns(texts, label, unused)
