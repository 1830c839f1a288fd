"""Finds the training and evaluation tables: in the user's files, on the hub, or in our sample."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from runner.config import DataConfig
from runner.data.tables import PROSE_SUFFIXES, SUFFIXES, Table, from_records, read_table
from runner.errors import UserError, suggest
from runner.hub import explain_failure, is_reachable

SAMPLE, PROSE_SAMPLE = (Path(__file__).parent / name for name in ("sample", "prose"))
TRAIN_NAMES = ("train", "training")
EVAL_NAMES = ("validation", "valid", "val", "dev", "eval", "test")  # in order of preference
SHARD_NUMBER = re.compile(r"-\d+-of-\d+$")

Splits = Mapping[str, Callable[[], list[Table]]]


@dataclass(frozen=True)
class Source:
    name: str
    train: list[Table]
    evaluation: list[Table]  # empty if the rows are to be held out from `train`
    eval_split: str | None


def open_source(data: DataConfig, *, prose: bool = False) -> Source:
    """`prose`: the rows are running text, which may also come as plain text files."""
    suffixes = PROSE_SUFFIXES + SUFFIXES if prose else SUFFIXES
    if data.id:
        name, splits = f"the hub's {data.id}", _hub_splits(data)
    elif data.path:
        name, splits = str(data.path), _local_splits(data.path, suffixes)
    else:
        name = "the bundled demo sample"
        splits = _local_splits(PROSE_SAMPLE if prose else SAMPLE, suffixes)
    train, evaluation = choose_splits(name, splits, data)
    return Source(
        name,
        train=splits[train]() if train else [],
        evaluation=splits[evaluation]() if evaluation else [],
        eval_split=evaluation,
    )


def choose_splits(
    name: str, splits: Collection[str], data: DataConfig
) -> tuple[str | None, str | None]:
    """The split to train on and the one to score on, where there is one."""
    train = next((split for split in TRAIN_NAMES if split in splits), None)
    evaluation = next((split for split in EVAL_NAMES if split in splits), None)
    if data.eval_split:
        evaluation = data.eval_split.lower()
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


def _local_splits(path: Path, suffixes: tuple[str, ...]) -> Splits:
    if path.is_file():
        return {"train": partial(_read_files, [path], suffixes)}
    files: dict[str, list[Path]] = {}
    # The hub's layout keeps its files in data/.
    for file in sorted(path.iterdir()) + sorted(path.glob("data/*")):
        if file.is_file() and file.suffix.lower() in suffixes and not file.name.startswith("."):
            files.setdefault(SHARD_NUMBER.sub("", file.stem).lower(), []).append(file)
    if not files:
        raise UserError(
            f"{path} has no data files. It needs train and validation files that end in one of: "
            f"{', '.join(suffixes)}."
        )
    return {split: partial(_read_files, paths, suffixes) for split, paths in files.items()}


def _read_files(files: list[Path], suffixes: tuple[str, ...]) -> list[Table]:
    if len(files) > 1 and not all(SHARD_NUMBER.search(file.stem) for file in files):
        raise UserError(f"{files[0]} and {files[1]} are the same split. Keep one in the folder.")
    return [read_table(file, suffixes) for file in files]


def load_hub_set(data: DataConfig) -> dict[str, Any]:
    """By split."""
    import datasets

    if not Path(str(data.id)).exists() and not is_reachable(str(data.id), "dataset"):
        datasets.config.HF_HUB_OFFLINE = True  # so that it goes straight to its cache
    try:
        loaded = datasets.load_dataset(data.id, data.subset, revision=data.revision)
    except Exception as error:
        raise explain_failure(
            error, f"the data set {data.id}", "data.path=FOLDER instead of data= or data.id"
        ) from error
    return {str(split).lower(): rows for split, rows in loaded.items()}


def _hub_splits(data: DataConfig) -> Splits:
    import datasets

    def read(split: str, rows: Any) -> list[Table]:
        class_names = {
            column: list(feature.names)
            for column, feature in rows.features.items()
            if isinstance(feature, datasets.ClassLabel)
        }
        table = from_records(f"{data.id} ({split})", rows.to_list())
        return [replace(table, class_names=class_names)]

    return {split: partial(read, split, rows) for split, rows in load_hub_set(data).items()}
