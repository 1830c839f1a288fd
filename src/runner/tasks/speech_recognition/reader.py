"""Lists clips and their transcripts, from folders or a hub set. A transcript is an item's label."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.data.columns import find_column
from runner.data.hub_sets import load_hub_set
from runner.data.keys import NO_COLUMN, refuse_keys, refuse_unused_format_keys
from runner.data.media import (
    Item,
    MediaData,
    file_item,
    files_in,
    hub_column,
    hub_files,
    split_folders,
)
from runner.data.requests import PATH_NAMES
from runner.data.retrieval.columns import named
from runner.data.sampling import hold_out
from runner.data.sources import COMPANIONS, choose_splits, labels_apart_error, layout_of
from runner.data.tables import SUFFIXES, Place, Table, read_table, suffix_of
from runner.data.text import cell_text
from runner.records.facts import Facts
from runner.tasks.audio_classification.reader import CLIPS

FEWEST_CALIBRATION_CLIPS = 10
FILE_NAMES = ("file_name", *PATH_NAMES, "audio_filepath", "audio_path", "wav_filename", "id")
TRANSCRIPT_NAMES = ("transcription", "transcript", "text", "sentence", "normalized_text")


def read_clips(data: DataConfig, seed: int, reporter: Reporter) -> MediaData:
    refuse_keys(data, ["text_pair_column"], "the rows are clips")
    if data.id:
        name, splits = f"the hub's {data.id}", load_hub_set(data)
        refuse_unused_format_keys(data, [])
        chosen = choose_splits(name, splits, data)
        train, evaluation = (_from_hub(data, one, splits[one]) if one else [] for one in chosen)
    elif data.path:
        name = str(data.path)
        train, evaluation = _from_folder(data.path, data, reporter)
    else:
        raise UserError("There is no bundled sample of speech. Give data.path=FOLDER of clips.")
    if not evaluation:
        held_out = _held_out(train, data.eval_fraction, seed)
        evaluation = [item for item in train if item.place in held_out]
        train = [item for item in train if item.place not in held_out]
    if not evaluation:
        raise UserError(f"{name} has too few clips to evaluate on. Add more.")
    known = sum(item.label is not None for item in evaluation)
    reporter.note(
        f"Read {name}: {len(train)} clips for calibration, and {len(evaluation)} for evaluation, "
        f"of which {known} have a transcript."
    )
    if 0 < known < len(evaluation):
        first = next(item.place for item in evaluation if item.label is None)
        reporter.warn(
            f"{len(evaluation) - known} evaluation clips have no transcript, so they count only "
            f"in the comparison with the baseline. The first: {first}.",
            "unlabelled_rows",
        )
    reporter.facts(Facts(data=name))
    return MediaData(train, evaluation, [])


def _held_out(clips: Sequence[Item], fraction: float, seed: int) -> Collection[str]:
    """Calibration needs no transcripts, so those that there are go to the evaluation first."""
    scored = [item for item in clips if item.label is not None] or clips
    places = dict.fromkeys(item.place for item in scored)
    has_others = len(clips) - len(scored) >= FEWEST_CALIBRATION_CLIPS
    return places if has_others else hold_out(places, fraction, seed)


def _from_hub(data: DataConfig, split: str, rows: Any) -> list[Item]:
    items = hub_files(CLIPS, data, split, rows)
    table = Table(f"{data.id} ({split})", list(rows.features), lambda: iter(()))
    if not (column := _transcript_column(table, data, ())):
        return items
    return [
        replace(item, label=cell_text(cell, Place(f"{table.source}, row", number)) or None)
        for number, (item, cell) in enumerate(zip(items, hub_column(rows, column), strict=True), 1)
    ]


def _from_folder(path: Path, data: DataConfig, reporter: Reporter) -> tuple[list[Item], list[Item]]:
    """`path` may also be the table itself, and only the clips that it lists are then read."""
    if path.is_file() and suffix_of(path) not in SUFFIXES:
        raise UserError(f"data.path {path} is one file. Give a folder of clips, or their table.")
    root = path if path.is_dir() else path.parent
    files = list(files_in(root))
    clips = [file for file in files if file.suffix.lower() in CLIPS.suffixes]
    if not clips:
        raise UserError(f"{root} has no clips, which end in one of: {', '.join(CLIPS.suffixes)}.")
    others = [file for file in files if file.suffix.lower() not in CLIPS.suffixes]
    others = [file for file in others if not COMPANIONS.fullmatch(file.name)]
    tables = [path] if path.is_file() else list(filter(_is_metadata, others))
    refuse_unused_format_keys(data, tables)
    transcripts = _transcripts(tables, clips, data, reporter)
    if path.is_file():
        return [file_item(clip, text) for clip, text in transcripts.items()], []
    others = [file for file in others if file not in tables]
    if not (tables or data.label_column == NO_COLUMN):
        refuse_keys(data, ("text_column", "label_column"), f"{root} has no metadata.csv")
        for file in (file for file in others if suffix_of(file) in SUFFIXES):
            raise labels_apart_error(file, "a metadata.csv with file_name and transcription")
    if others:
        reporter.warn(
            f"{len(others)} files are left out, since they do not end in "
            f"{', '.join(CLIPS.suffixes)}. The first: {others[0]}.",
            "files_skipped",
        )
    folders = split_folders(CLIPS, root, data.eval_split)

    def items(split: str | None) -> list[Item]:
        own = [clip for clip in clips if split and clip.is_relative_to(folders[split])]
        if split and not own:
            raise UserError(f"{folders[split]} has no clips. Add some, or remove that folder.")
        return [file_item(clip, transcripts.get(clip)) for clip in own]

    train, evaluation = choose_splits(str(root), folders, data)
    return items(train), items(evaluation)


def _is_metadata(file: Path) -> bool:
    return file.name.lower().startswith("metadata.") and suffix_of(file) in SUFFIXES


def _transcripts(
    tables: Sequence[Path], clips: Sequence[Path], data: DataConfig, reporter: Reporter
) -> dict[Path, str | None]:
    found: dict[Path, str | None] = {}
    for file in tables:
        table = read_table(file, layout_of(data, (*FILE_NAMES, *TRANSCRIPT_NAMES)))
        own = ClipFinder([clip for clip in clips if clip.is_relative_to(file.parent)], file.parent)
        for place, name, text in _rows(table, data):
            if found.setdefault(own.find(name, place), text) != text:
                raise UserError(f"{place} gives {name} a second, different transcript. Keep one.")
        for note in table.notes:
            reporter.note(note)
    return found


def _rows(table: Table, data: DataConfig) -> Iterator[tuple[Place, str, str | None]]:
    """Yields each row's place, file name and transcript."""
    by_place = None if table.has_header else table.columns[0]
    file_column = find_column(table, data, "text_column") or named(table, FILE_NAMES) or by_place
    if not file_column:
        raise UserError(
            f"Cannot tell which column of {table.source} names the clips. It has "
            f"{', '.join(table.columns)}. Set data.text_column."
        )
    column = _transcript_column(table, data, [file_column])
    for place, cells in table.rows():
        text = cell_text(cells.get(column), place) if column else ""
        if name := cell_text(cells.get(file_column), place):
            yield place, name, text or None
        elif text:
            raise UserError(f"{place} has a transcript, and names no clip. Correct it.")


def _transcript_column(table: Table, data: DataConfig, used: Sequence[str]) -> str | None:
    if data.label_column == NO_COLUMN:
        return None
    if column := find_column(table, data, "label_column") or named(table, TRANSCRIPT_NAMES):
        return column
    others = [name for name in table.columns if name not in used and name.lower() not in FILE_NAMES]
    if len(others) == 1 and not table.has_header:
        return others[0]
    if others:
        raise UserError(
            f"Cannot tell which column of {table.source} has the transcripts: "
            f"{', '.join(others)}. Set data.label_column, to {NO_COLUMN} if none has."
        )
    return None


class ClipFinder:
    """A table may name a clip by its path or by its name, with or without the suffix."""

    def __init__(self, clips: Sequence[Path], folder: Path) -> None:
        self._folder = folder
        self._by_path = {clip.relative_to(folder).as_posix(): clip for clip in clips}
        self._by_part = defaultdict[str, set[Path]](set)
        for path, clip in self._by_path.items():
            for part in (path, path.removesuffix(clip.suffix), clip.name, clip.stem):
                self._by_part[part.casefold()].add(clip)

    def find(self, name: str, place: Place) -> Path:
        path = PurePosixPath(name.replace("\\", "/"))
        if str(path) in self._by_path:
            return self._by_path[str(path)]
        # A path from another machine still ends as ours does.
        endings = ("/".join(path.parts[start:]).casefold() for start in range(len(path.parts)))
        clips = next(filter(None, map(self._by_part.get, endings)), set[Path]())
        if len(clips) != 1:
            fault = f"may be any of {len(clips)} clips" if clips else "is not a clip"
            raise UserError(f"{place} names {name}, which {fault} in {self._folder}. Correct it.")
        return next(iter(clips))
