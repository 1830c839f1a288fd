"""Finds the training and evaluation tables: in the user's files, on the hub, or in our sample."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from runner.config import DataConfig
from runner.core.errors import MissingSplitError, UserError, suggest
from runner.data.hub_sets import load_hub_set
from runner.data.keys import NO_COLUMN, refuse_unused_format_keys
from runner.data.samples import SAMPLES
from runner.data.tables import SUFFIXES, Layout, Place, Table, read_table, suffix_of
from runner.data.tables.decoding import unpacked_name
from runner.data.tables.table import Rows
from runner.data.tables.workbook import sheet_names

SAMPLE, PROSE_SAMPLE = SAMPLES / "reviews", SAMPLES / "prose"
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
MAY_HOLD_LABELS = re.compile(r"label|target|answer|solution|gold|tags|(^|[\W_])y([\W_]|$)")
NAMES_SHOWN = 8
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
    unused_files: Sequence[str] = ()  # those that belong to no split

    def notes(self) -> list[str]:
        """Returns what was assumed in reading. Call it once the rows have been read."""
        others = [f"Not used: the split(s) {', '.join(self.unused)}."] if self.unused else []
        others += unused_files_note(self.unused_files)
        return [note for table in self.train + self.evaluation for note in table.notes] + others

    def refuse_labels_apart(self, data: DataConfig) -> None:
        """Call it if the scored rows have no labels, which may then be in a file of their own."""
        for name in (*self.unused, *self.unused_files):
            if MAY_HOLD_LABELS.search(name.lower()) and data.label_column != NO_COLUMN:
                raise labels_apart_error(f"{name} in {self.name}", "a column beside the texts")


def labels_apart_error(file: object, where: str) -> UserError:
    return UserError(
        f"The evaluation rows have no labels, and {file} may hold them. Put the labels in "
        f"{where}, or say data.label_column={NO_COLUMN} to do without."
    )


def unused_files_note(names: Sequence[str]) -> list[str]:
    more = f" and {len(names) - NAMES_SHOWN} more" if names[NAMES_SHOWN:] else ""
    return [f"Not used: the file(s) {', '.join(names[:NAMES_SHOWN])}{more}."] if names else []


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
    splits: Splits
    files, unused = list[Path](), list[str]()
    if data.id:
        name, splits = f"the hub's {data.id}", _hub_splits(data)
    elif data.path:
        name, splits = str(data.path), _local_splits(data.path, layout_of(data, names), own)
        files, unused = _sort_files(data.path, own)
    else:
        name, splits = "the bundled demo sample", _local_splits(own.sample, Layout(), own)
    refuse_unused_format_keys(data, files)
    train, evaluation = choose_splits(name, splits, data)
    for file in unused:
        split = split_name(file.partition(".")[0].partition("/")[0])
        if (split in TRAIN_NAMES and not train) or (split in EVAL_NAMES and not evaluation):
            raise UserError(
                f"{file} in {name} is named as the {split} split, but cannot be read. Save it as "
                f"one of: {', '.join((*SUFFIXES, *own.suffixes))}. Or name one file in data.path."
            )
    return Source(
        name,
        train=splits[train]() if train else [],
        evaluation=splits[evaluation]() if evaluation else [],
        eval_split=evaluation,
        unused=sorted(set(splits) - {train, evaluation}),
        unused_files=unused,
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
            raise MissingSplitError(
                f"{name} has no split {evaluation!r}. {suggest(evaluation, splits)}"
            )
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
    for file in _sort_files(path, own)[0]:
        stem = unpacked_name(file).stem
        split = SPLIT_SUFFIXES.get(suffix_of(file), SHARD_NUMBER.sub("", stem).lower() or stem)
        is_named_by_folder = file.parent != path and file.parent.name.lower() != "data"
        files.setdefault(file.parent.name.lower() if is_named_by_folder else split, []).append(file)
    if not files:
        raise UserError(
            f"{path} has no data files. It needs train and validation files that end in one of: "
            f"{', '.join((*SUFFIXES, *own.suffixes))}."
        )
    return {split: reader(paths) for split, paths in by_split(files).items()}


def data_files_in(folder: Path) -> list[Path]:
    """Returns the files in a folder and in those just below it, but no README or hidden one."""
    paths = sorted(folder.glob("*")) + sorted(folder.glob("[!.]*/*"))
    return [path for path in paths if path.is_file() and not COMPANIONS.fullmatch(path.name)]


def _sort_files(path: Path, own: OwnFormat) -> tuple[list[Path], list[str]]:
    """Returns the files that belong to a split, and the names of the others."""
    if path.is_file():
        return [path], []
    read, unused = [], []
    # The hub's layouts keep their files in data/, or in a folder for each split.
    folders = ("data", *TRAIN_NAMES, *EVAL_NAMES)
    for file in data_files_in(path):
        is_in_place = file.parent == path or file.parent.name.lower() in folders
        if is_in_place and suffix_of(file) in (*SUFFIXES, *own.suffixes):
            read.append(file)
        else:
            unused.append(file.relative_to(path).as_posix())
    return read, unused


def by_split(named: Mapping[str, T]) -> dict[str, T]:
    """Names that would be one split stay as they are, so that neither is lost."""
    claims = Counter(map(split_name, named))
    return {
        split_name(name) if claims[split_name(name)] == 1 else name.lower(): value
        for name, value in named.items()
    }


def _read_files(files: list[Path], layout: Layout, own: OwnFormat) -> list[Table]:
    if len(files) > 1 and not all(SHARD_NUMBER.search(unpacked_name(one).stem) for one in files):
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
