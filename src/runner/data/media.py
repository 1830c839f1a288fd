"""Images and clips with their labels, from class folders or a hub set. Files are read on demand."""

import hashlib
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from runner.config import DataConfig
from runner.core.errors import UserError, suggest
from runner.core.events import Reporter
from runner.data.hub_sets import load_hub_set
from runner.data.keys import NO_COLUMN, refuse_keys, refuse_unused_format_keys
from runner.data.labels import NO_LABEL, normalise
from runner.data.sampling import hold_out, sample
from runner.data.sources import (
    EVAL_NAMES,
    TRAIN_NAMES,
    by_split,
    choose_splits,
    data_files_in,
    labels_apart_error,
)
from runner.data.tables import suffix_of
from runner.data.tables.names import LABEL_NAMES
from runner.records.facts import Facts

MOST_SPLITS = 4
LABEL_FILE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")
# Where ImageNet's own archive keeps its splits.
IMAGENET_ROOTS = ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC")


@dataclass(frozen=True)
class Kind:
    noun: str
    suffixes: tuple[str, ...]
    hub_feature: str  # the `datasets` class of a column that holds it


@dataclass(frozen=True)
class Item:
    place: str
    label: str | None
    read: Callable[[], bytes]
    spelling: str = ""  # of the label, as its folder is named

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.read()).hexdigest()

    @property
    def key(self) -> int:
        return int(self.digest[:16], 16)


@dataclass(frozen=True)
class MediaData:
    train: list[Item]
    evaluation: list[Item]
    class_names: list[str]

    @property
    def spellings(self) -> dict[str, str]:
        return {one.label: one.spelling for one in self.evaluation + self.train if one.label}


def read_media(kind: Kind, data: DataConfig, seed: int, reporter: Reporter) -> MediaData:
    """Lists the images or clips of both splits, without opening any."""
    class_names: list[str] = []
    refuse_unused_format_keys(data, [])
    refuse_keys(data, ("text_column", "text_pair_column"), f"the rows are {kind.noun}s")
    if data.id:
        name, loaded = f"the hub's {data.id}", load_hub_set(data)
        splits = {split: partial(_hub_items, kind, data, split, loaded[split]) for split in loaded}
        features = next(iter(loaded.values())).features
        class_names = list(getattr(features.get(_label_column(features, data)), "names", []))
    elif data.path:
        name = str(data.path)
        refuse_keys(data, ["label_column"], f"the folders of {name} name the classes")
        splits = {
            split: partial(_folder_items, kind, folder, reporter)
            for split, folder in split_folders(kind, data.path, data.eval_split).items()
        }
    else:
        raise UserError(
            f"There is no bundled sample of {kind.noun}s. Give data.path=FOLDER, with a folder "
            "for each class, or a hub set as data.id."
        )

    train_split, eval_split = choose_splits(name, splits, data)
    train = splits[train_split]() if train_split else []
    if eval_split:
        evaluation = splits[eval_split]()
    else:
        held_out = hold_out({item.place: item.label for item in train}, data.eval_fraction, seed)
        evaluation = [item for item in train if item.place in held_out]
        train = [item for item in train if item.place not in held_out]
    if non_labels := set(map(normalise, data.non_labels)):
        train, evaluation = (
            [replace(item, label=None) if item.label in non_labels else item for item in items]
            for items in (train, evaluation)
        )
    if data.label_column == NO_COLUMN:
        train = [replace(item, label=None) for item in train]
        evaluation = [replace(item, label=None) for item in evaluation]
    elif data.path and not any(item.label for item in evaluation):
        for file in data_files_in(data.path):
            if suffix_of(file) in LABEL_FILE_SUFFIXES:
                raise labels_apart_error(file, "the names of the folders")
    if not evaluation:
        raise UserError(f"{name} has too few {kind.noun}s to evaluate on. Add more.")
    if any(item.label for item in train) and not any(item.label for item in evaluation):
        reporter.warn(
            f"The evaluation {kind.noun}s have no labels, so only the agreement is measured. "
            "Put them in a folder for each class.",
            "unlabelled_rows",
        )
    unnamed = "held out by seed" if train else "all of them"
    reporter.note(
        f"Read {name}: {len(train)} {kind.noun}s for training, {len(evaluation)} for evaluation "
        f"({f'the {eval_split} split' if eval_split else unnamed})."
    )
    reporter.facts(Facts(data=name))
    return MediaData(train, evaluation, class_names)


def select_evaluation(
    media: MediaData, data: DataConfig, seed: int, reporter: Reporter
) -> list[Item]:
    return _with_digests(sample(media.evaluation, data.max_eval, seed), reporter)


def select_training(
    media: MediaData, evaluation: Sequence[Item], limit: int | None, seed: int, reporter: Reporter
) -> list[Item]:
    """Returns a sample of the training items, without any copy of an evaluation item."""
    held_out = {item.digest for item in evaluation}
    train, copies = list[Item](), list[Item]()
    for item in _with_digests(sample(media.train, limit, seed), reporter):
        (copies if item.digest in held_out else train).append(item)
    if copies:
        reporter.warn(
            f"{len(copies)} training files are copies of evaluation files. They are left out of "
            f"training and calibration. The first: {copies[0].place}.",
            "train_eval_overlap",
        )
    return train


def _with_digests(items: list[Item], reporter: Reporter) -> list[Item]:
    for item in reporter.track("Reading the data", items):
        _ = item.digest
    return items


def split_folders(kind: Kind, path: Path, eval_split: str | None) -> dict[str, Path]:
    if not path.is_dir():
        raise UserError(
            f"data.path {path} is a file. Give a folder of {kind.noun}s, with a folder for each "
            "class."
        )
    path = next((path / inner for inner in IMAGENET_ROOTS if (path / inner).is_dir()), path)
    folders = {child.name: child for child in _visible(path) if child.is_dir()}
    names = {*TRAIN_NAMES, *EVAL_NAMES, (eval_split or "").lower()}
    # Among many folders, bullet_train is a class. Beside bus and car, so is train.
    splits = (
        by_split(folders)
        if len(folders) <= MOST_SPLITS
        else {name.lower(): folder for name, folder in folders.items()}
    )
    named = [folder for name, folder in splits.items() if name in names]
    if named and (len(named) == len(splits) or any(map(_has_folders, named))):
        return {name: _unwrapped(folder) for name, folder in splits.items()}
    if len(children := _visible(path)) == 1 and _has_folders(children[0]):
        return split_folders(kind, children[0], eval_split)
    return {"train": path}


def _has_folders(path: Path) -> bool:
    return path.is_dir() and any(child.is_dir() for child in _visible(path))


def _unwrapped(folder: Path) -> Path:
    """An archive often unpacks into one folder of its own name."""
    return folder / folder.name if _visible(folder) == [folder / folder.name] else folder


def _folder_items(kind: Kind, folder: Path, reporter: Reporter) -> list[Item]:
    items, others = [], []
    for file in files_in(folder):
        if file.suffix.lower() not in kind.suffixes:
            others.append(file)
            continue
        top, *below = file.relative_to(folder).parts
        label = normalise(top) if below and top.lower() not in UNLABELLED_FOLDERS else None
        items.append(file_item(file, label or _annotated_label(file), top))
    if not items:
        raise UserError(
            f"{folder} has no {kind.noun}s. It needs a folder for each class, with files that "
            f"end in one of: {', '.join(kind.suffixes)}."
        )
    if others:
        reporter.warn(
            f"{len(others)} files are left out, since they do not end in "
            f"{', '.join(kind.suffixes)}. The first: {others[0]}.",
            "files_skipped",
        )
    _mention_unlabelled(items, reporter)
    return items


def file_item(file: Path, label: str | None = None, spelling: str = "") -> Item:
    return Item(str(file), label, partial(_read_file, file), spelling)


def _annotated_label(file: Path) -> str | None:
    """ImageNet's archive keeps its validation images in one folder, with an XML file for each."""
    if file.parts[-4:-2] != ("Data", "CLS-LOC"):
        return None
    annotation = file.parents[3].joinpath("Annotations", *file.parts[-3:]).with_suffix(".xml")
    found = annotation.is_file() and re.search(rb"<name>(n\d{8})</name>", _read_file(annotation))
    return found[1].decode() if found else None


def _mention_unlabelled(items: Sequence[Item], reporter: Reporter) -> None:
    unlabelled = [item for item in items if item.label is None]
    if 0 < len(unlabelled) < len(items):
        reporter.note(
            f"{len(unlabelled)} files are in no class folder, so they count as unlabelled. The "
            f"first: {unlabelled[0].place}."
        )


def _visible(folder: Path) -> list[Path]:
    litter = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror}.") from error
    return [
        child for child in children if child.name[0] != "." and child.name.lower() not in litter
    ]


def files_in(folder: Path, parents: tuple[str, ...] = ()) -> Iterator[Path]:
    """Follows links, as data sets are often made of them, but not round in a circle."""
    if (real := os.path.realpath(folder)) not in parents:
        for child in _visible(folder):
            yield from files_in(child, (*parents, real)) if child.is_dir() else [child]


def _read_file(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}. Fix or remove it.") from error


def _read_hub_file(path: str) -> bytes:
    """`datasets` names a file in an archive as zip://NAME::ARCHIVE."""
    if member := re.fullmatch(r"zip://(.*)::(.*)", path):
        return zipfile.Path(member[2], member[1]).read_bytes()
    return _read_file(Path(path))


def _label_column(features: Any, data: DataConfig) -> str | None:
    if data.label_column is None:
        usual = [name for name in LABEL_NAMES if name in features]
        classes = [name for name, feature in features.items() if hasattr(feature, "names")]
        if not usual and len(classes) > 1:
            raise UserError(
                f"Cannot tell which column of {data.id} is the label: {', '.join(classes)}. "
                "Set data.label_column."
            )
        return next(iter(usual + classes), None)
    if data.label_column == NO_COLUMN:
        return None
    if data.label_column not in features:
        raise UserError(
            f"{data.id} has no column {data.label_column!r} (data.label_column). "
            f"{suggest(data.label_column, features)}"
        )
    return data.label_column


def _hub_items(kind: Kind, data: DataConfig, split: str, rows: Any) -> list[Item]:
    items = hub_files(kind, data, split, rows)
    if not (column := _label_column(rows.features, data)):
        return items
    labels = map(normalise, hub_column(rows, column))
    return [
        replace(item, label=None if label == NO_LABEL else label)
        for item, label in zip(items, labels, strict=True)
    ]


def hub_column(rows: Any, name: str) -> list[Any]:
    return list(rows.select_columns([name]).with_format("arrow")[:].column(name).to_pylist())


def hub_files(kind: Kind, data: DataConfig, split: str, rows: Any) -> list[Item]:
    """Returns a hub set's images or clips, without labels."""
    import datasets

    feature = getattr(datasets, kind.hub_feature)
    columns = [name for name, found in rows.features.items() if isinstance(found, feature)]
    if len(columns) != 1:
        raise UserError(
            f"{data.id} has {len(columns)} {kind.noun} columns, and it needs one. Its columns "
            f"are: {', '.join(rows.features)}."
        )
    # Arrow's rows hold the encoded file. `datasets` itself would need FFmpeg to decode audio.
    table = rows.with_format("arrow")

    def read(number: int) -> bytes:
        cell = table[number].column(columns[0])[0].as_py() or {}
        if not cell.get("bytes") and cell.get("path"):
            return _read_hub_file(cell["path"])
        return bytes(cell.get("bytes") or b"")

    return [
        Item(f"{data.id} ({split}), row {number + 1}", None, partial(read, number))
        for number in range(len(rows))
    ]
