"""Finds the training and evaluation tables: in the user's files, on the hub, or in our sample."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from runner.config import DataConfig
from runner.core.errors import UserError, suggest
from runner.data.hub_sets import load_hub_set
from runner.data.tables import SUFFIXES, Layout, Place, Table, read_table
from runner.data.tables.table import Rows
from runner.data.tables.workbook import sheet_names

SAMPLE, PROSE_SAMPLE = (Path(__file__).parent / name for name in ("sample", "prose"))
TRAIN_NAMES = ("train", "training")
# In order of preference.
EVAL_NAMES = ("validation", "valid", "val", "dev", "eval", "test", "testing")
# What lies beside a data set's files.
COMPANIONS = re.compile(r"[.~].*|(readme|licen[cs]e|notes?|dataset_infos?)\b.*", re.IGNORECASE)
# CoNLL-2003 names its files eng.train, eng.testa and eng.testb.
SPLIT_SUFFIXES = {
    ".train": "train",
    ".dev": "dev",
    ".testa": "dev",
    ".testb": "test",
    ".test": "test",
}
SHARD_NUMBER = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?$|^\d+$")

T = TypeVar("T")
Splits = Mapping[str, Callable[[], list[Table]]]


@dataclass(frozen=True)
class Source:
    name: str
    train: list[Table]
    evaluation: list[Table]  # empty if the rows are to be held out from `train`
    eval_split: str | None
    unused: list[str]  # the other splits

    def notes(self) -> list[str]:
        """Returns what was assumed in reading. Call it once the rows have been read."""
        others = [f"Not used: the split(s) {', '.join(self.unused)}."] if self.unused else []
        return [note for table in self.train + self.evaluation for note in table.notes] + others


@dataclass(frozen=True)
class OwnFormat:
    """How a task reads a file, and its bundled sample."""

    read: Callable[[Path, Layout], Table]
    sample: Path
    suffixes: tuple[str, ...] = ()  # besides those of tables


def open_source(
    data: DataConfig,
    *,
    prose: bool = False,
    names: Collection[str] = (),
    own: OwnFormat | None = None,
) -> Source:
    """`prose`: the rows are running text, which may also come as plain text files.

    `names` are more column names by which a header is known.
    """
    own = own or OwnFormat(partial(read_table, prose=prose), PROSE_SAMPLE if prose else SAMPLE)
    if data.id:
        name, splits = f"the hub's {data.id}", _hub_splits(data)
    elif data.path:
        name, splits = str(data.path), _local_splits(data.path, layout_of(data, names), own)
    else:
        name, splits = "the bundled demo sample", _local_splits(own.sample, Layout(), own)
    train, evaluation = choose_splits(name, splits, data)
    return Source(
        name,
        train=splits[train]() if train else [],
        evaluation=splits[evaluation]() if evaluation else [],
        eval_split=evaluation,
        unused=sorted(set(splits) - {train, evaluation}),
    )


def choose_splits(
    name: str, splits: Collection[str], data: DataConfig
) -> tuple[str | None, str | None]:
    """Returns the split to train on and the one to score on. Either may be None."""
    train = next((split for split in TRAIN_NAMES if split in splits), None)
    evaluation = next((split for split in EVAL_NAMES if split in splits), None)
    if data.eval_split:
        evaluation = data.eval_split.lower()
        evaluation = evaluation if evaluation in splits else split_name(evaluation)
        if evaluation == train:
            raise UserError(
                f"data.eval_split={data.eval_split} would score on the training rows. Leave it "
                "unset, or name another split."
            )
        if evaluation not in splits:
            raise UserError(f"{name} has no split {evaluation!r}. {suggest(evaluation, splits)}")
    if not train and not evaluation and len(splits) == 1:
        (train,) = splits
    others = sorted(set(splits) - {train, evaluation, *EVAL_NAMES})
    if others and not (train and evaluation) and not data.eval_split:
        raise UserError(
            f"Cannot tell what {', '.join(others)} in {name} is for. Name the splits train and "
            "validation, or say which to score on with data.eval_split."
        )
    return train, evaluation


def split_name(name: str) -> str:
    """`train` for `Reviews_Train`, as for `train-00001-of-00002`."""
    stem = SHARD_NUMBER.sub("", name).lower()
    usual = set(re.findall(r"[a-z]+", stem)) & {*TRAIN_NAMES, *EVAL_NAMES}
    return usual.pop() if len(usual) == 1 else stem


def layout_of(data: DataConfig, usual: Collection[str]) -> Layout:
    names = [name for name in (data.text_column, data.text_pair_column, data.label_column) if name]
    names += usual
    return Layout(data.encoding, data.delimiter, data.quoting, data.header_line, data.sheet, names)


def _local_splits(path: Path, layout: Layout, own: OwnFormat) -> Splits:
    def reader(files: list[Path], layout: Layout = layout) -> Callable[[], list[Table]]:
        return partial(_read_files, files, layout, own)

    if path.is_file():
        is_workbook = path.suffix.lower() == ".xlsx" and layout.sheet is None
        sheets = by_split({name: name for name in sheet_names(path)}) if is_workbook else {}
        if set(sheets) & set(TRAIN_NAMES) and set(sheets) & set(EVAL_NAMES):
            return {
                split: reader([path], replace(layout, sheet=name)) for split, name in sheets.items()
            }
        return {"train": reader([path])}
    files: dict[str, list[Path]] = {}
    suffixes = (*SUFFIXES, *own.suffixes)
    # The hub's layouts keep their files in data/, or in a folder for each split.
    for file in sorted(path.glob("*")) + sorted(path.glob("*/*")):
        if file.suffix.lower() not in suffixes or COMPANIONS.fullmatch(file.name) or file.is_dir():
            continue
        if file.parent == path or file.parent.name == "data":
            split = SHARD_NUMBER.sub("", file.stem).lower() or file.stem
            split = SPLIT_SUFFIXES.get(file.suffix.lower(), split)
            files.setdefault(split, []).append(file)
        elif file.parent.name.lower() in TRAIN_NAMES + EVAL_NAMES:
            files.setdefault(file.parent.name.lower(), []).append(file)
    if not files:
        raise UserError(
            f"{path} has no data files. It needs train and validation files that end in one of: "
            f"{', '.join(suffixes)}."
        )
    return {split: reader(paths) for split, paths in by_split(files).items()}


def by_split(named: Mapping[str, T]) -> dict[str, T]:
    """Names that would be one split stay as they are, so that neither is lost."""
    claims = Counter(map(split_name, named))
    return {
        split_name(name) if claims[split_name(name)] == 1 else name.lower(): value
        for name, value in named.items()
    }


def _read_files(files: list[Path], layout: Layout, own: OwnFormat) -> list[Table]:
    if len(files) > 1 and not all(SHARD_NUMBER.search(file.stem) for file in files):
        raise UserError(f"{files[0]} and {files[1]} are the same split. Keep one in the folder.")
    return [own.read(file, layout) for file in files]


def _hub_splits(data: DataConfig) -> Splits:

    def read(split: str, rows: Any) -> list[Table]:
        kinds = {name: getattr(kind, "feature", kind) for name, kind in rows.features.items()}
        class_names = {
            name: list(one.names) for name, one in kinds.items() if hasattr(one, "names")
        }
        source = f"{data.id} ({split})"

        def each() -> Rows:
            prefix = f"{source}, row"
            return ((Place(prefix, number), row) for number, row in enumerate(rows, 1))

        return [Table(source, list(rows.features), each, class_names=class_names)]

    return {split: partial(read, split, rows) for split, rows in load_hub_set(data).items()}
