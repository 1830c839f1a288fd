"""A job's folder holds one whole job, and a job replaces only what an earlier one wrote."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from pathlib import Path

import yaml

from runner.core import digests
from runner.core.errors import UserError
from runner.core.files import SCRATCH_PREFIX, clone_or_copy, remove, scratch_folder
from runner.core.terminal import printable
from runner.execution.inputs import local_inputs
from runner.planning.plan import STAGE_ORDER, Plan
from runner.plugins import registry
from runner.records.result import (
    BASELINE_FOLDER,
    CONFIG_FILE,
    FINDINGS_FILES,
    GRAPH_FILES,
    LOG_FILE,
    MEMORY_FILE,
    MODEL_FOLDER,
    RESULT_FILE,
    TIMED_INPUTS_FILE,
    TORCH_FOLDER,
    TRAINED_ROWS_FILE,
    UNSENT_FILE,
    Result,
)
from runner.records.sweep import JOB_FILE, SweepJob
from runner.tracking.abandoned import MARKER_FILE

WRITTEN_LAST = {RESULT_FILE, UNSENT_FILE}  # so result.json cannot list their digests
RECORDS = {CONFIG_FILE, LOG_FILE, MEMORY_FILE, *WRITTEN_LAST}
PRODUCTS = {MODEL_FOLDER, BASELINE_FOLDER, TORCH_FOLDER, *FINDINGS_FILES}
PRODUCTS |= {TIMED_INPUTS_FILE, TRAINED_ROWS_FILE}
CONFIG_SECTIONS = {"model", "algorithm", "backend", "calibration", "gate", "tracking"}
SETTING = "hydra.run.dir"
CLOCK_SECONDS = 1  # by which a job's file may be newer than its last record


class JobFolder:
    """The folder in which a job is about to run. It may hold an earlier job, and users' files."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self._plan = path, plan
        self._earlier: set[str] = set()  # the names that an earlier job wrote
        self._is_listed = False  # that job's result.json has the digests of its files

    @property
    def has_model(self) -> bool:
        return MODEL_FOLDER in self._earlier and _has_graphs(self.path)

    def check(self) -> None:
        """Raises UserError if the job would replace what it reads, or what no job wrote."""
        listed = listed_files(self.path)
        self._is_listed = bool(listed)
        self._earlier = earlier_names(self.path)
        replaced = sorted(self._earlier | reserved_names(self._plan))
        config = self._plan.config
        refuse_inputs(local_inputs(config), self.path, replaced, SETTING)
        for file in _files_under(self.path, [*replaced, *self._bookkeeping_of_others()]):
            if not self._is_ours(file, listed):
                raise foreign_file_error(file, SETTING)
        if SweepJob.is_in(self.path):
            raise UserError(f"{self.path} holds a job of a sweep. Set another {SETTING}.")

    def new_folder_aside(self) -> Path:
        folder = self._plan.config.output_dir / "runs" / f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
        folder.mkdir(parents=True)
        return folder

    def take_job(self, source: Path) -> None:
        """Puts the job in `source` in the earlier one's place. One of them is whole throughout."""
        self.check()  # the user may have added files while the job ran
        names = {entry.name for entry in source.iterdir()} - {MARKER_FILE}
        for file in _files_under(self.path, names - self._earlier):
            raise foreign_file_error(file, SETTING)
        with scratch_folder(self.path) as scratch:
            shutil.copytree(source, scratch, copy_function=clone_or_copy, dirs_exist_ok=True)
            self.clear()
            for name in sorted(names, key=lambda name: name == RESULT_FILE):
                (scratch / name).replace(self.path / name)
        shutil.rmtree(source)

    def clear(self) -> None:
        """Removes the earlier job. One without a list of its files is moved, to be safe."""
        names = sorted(self._earlier, key=lambda name: name != RESULT_FILE)
        entries = [self.path / name for name in names]
        if self._is_listed or RECORDS.issuperset(names):
            for entry in entries:
                remove(entry)
            return
        kept = self.new_folder_aside()
        for entry in entries:
            shutil.move(entry, kept / entry.name)
        print(printable(f"The earlier job in {self.path} has moved to {kept}."), flush=True)

    def _bookkeeping_of_others(self) -> list[str]:
        """Returns the names that a job would take for a killed job's leftovers, and remove."""
        marker = self.path / MARKER_FILE
        if marker.is_file() and not marker.stat().st_size:
            return []
        return [MARKER_FILE, *(entry.name for entry in self.path.glob(f"{SCRATCH_PREFIX}*"))]

    def _is_ours(self, file: Path, listed: dict[str, str]) -> bool:
        place = file.relative_to(self.path)
        if place.parts[0] not in self._earlier or file.is_symlink():
            return False
        if place.parts[0] in WRITTEN_LAST:
            return True
        if listed:
            return listed.get(place.as_posix()) == digests.of_content(file)
        return file.stat().st_mtime <= _last_sign_of_life(self.path) + CLOCK_SECONDS


def names_written_by(plan: Plan | None, names_before: set[str]) -> set[str]:
    """Returns what a job may have written at the top of its folder. A refused job has no plan."""
    stages = set(plan.stages) if plan else set()
    return reserved_names(plan) | (stages - names_before)


def reserved_names(plan: Plan | None) -> set[str]:
    """A built-in stage gives way to a folder of its name, so only the extra stages count."""
    if plan is None:
        return RECORDS | PRODUCTS
    kept_in = registry.load("backend", plan.config.backend.name).kept_in
    extra_stages = set(plan.stages) - set(STAGE_ORDER)
    return RECORDS | PRODUCTS | extra_stages | {kept_in or MODEL_FOLDER}


def digests_of(folder: Path, names: Iterable[str]) -> dict[str, str]:
    files = _files_under(folder, sorted(set(names) - WRITTEN_LAST))
    return {file.relative_to(folder).as_posix(): digests.of_content(file) for file in files}


def listed_files(folder: Path) -> dict[str, str]:
    return Result.load(folder).files if Result.is_in(folder) else {}


def earlier_names(folder: Path) -> set[str]:
    """Returns the names at the top of the folder that a job wrote."""
    present = {entry.name for entry in folder.iterdir()}
    if listed := listed_files(folder):
        return present & {*WRITTEN_LAST, *(Path(name).parts[0] for name in listed)}
    # A job that was killed has no list, and neither has one of an earlier release.
    if not _has_our_config(folder):
        return present & {RESULT_FILE} if Result.is_in(folder) else set()
    names = RECORDS if Result.is_in(folder) else RECORDS - {RESULT_FILE}
    if _has_graphs(folder):
        started = (folder / CONFIG_FILE).stat().st_mtime - CLOCK_SECONDS
        products = present & (PRODUCTS | _plugins_names())
        names = names | {name for name in products if (folder / name).lstat().st_mtime >= started}
    return present & names


def _has_graphs(folder: Path) -> bool:
    return any((folder / MODEL_FOLDER).glob(GRAPH_FILES))


def _plugins_names() -> set[str]:
    backends = (registry.load("backend", name) for name in registry.names("backend"))
    extra_stages = set(registry.names("stage")) - set(STAGE_ORDER)
    return extra_stages | {backend.kept_in for backend in backends if backend.kept_in}


def _has_our_config(folder: Path) -> bool:
    """A user's own config may have the same sections, but has no job's log beside it."""
    try:
        sections = set(yaml.safe_load((folder / CONFIG_FILE).read_bytes()))
    except (OSError, TypeError, yaml.YAMLError):
        return False
    has_run = any((folder / name).exists() for name in (LOG_FILE, MARKER_FILE, JOB_FILE))
    return sections >= CONFIG_SECTIONS and (has_run or Result.is_in(folder))


def _last_sign_of_life(folder: Path) -> float:
    return max((folder / name).stat().st_mtime for name in RECORDS if (folder / name).exists())


def _files_under(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yields the files and the links that have these names, or are in folders that have."""
    for entry in (folder / name for name in names):
        if entry.is_dir() and not entry.is_symlink():
            yield from _files_under(entry, sorted(child.name for child in entry.iterdir()))
        elif os.path.lexists(entry):
            yield entry


def refuse_inputs(
    inputs: Iterable[Path], folder: Path, replaced: Collection[str], setting: str
) -> None:
    """Raises UserError if an input is the folder itself, or is under a name that is replaced."""
    for path in filter(os.path.exists, inputs):
        if path == folder:
            raise UserError(
                f"{folder} is an input, so the results cannot be written into it. Set another "
                f"{setting}, such as a new folder."
            )
        if any(path.is_relative_to(folder / name) for name in replaced):
            raise UserError(
                f"{path} is an input, and the results in {folder} would replace it. Set another "
                f"{setting}, such as a new folder."
            )


def foreign_file_error(file: Path, setting: str) -> UserError:
    return UserError(
        f"The results would replace {file}, which no job wrote, or which was changed since. Set "
        f"another {setting}, such as a new folder, or move that file away."
    )
