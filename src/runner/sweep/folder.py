"""A sweep's folder: what a sweep may replace in it, and where its earlier results go."""

import os
import shutil
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from runner.execution.job_folder import foreign_file_error, refuse_inputs
from runner.records.result import Result
from runner.records.sweep import EARLIER_FOLDER, REPORT_FILES, SWEEP_FILE, Sweep, SweepJob, jobs_in
from runner.report.files import foreign_reports

HYDRA_FILE = "multirun.yaml"  # has the whole command
STUDY_FILE = "optimization_results.yaml"
RECORDS = (SWEEP_FILE, HYDRA_FILE, STUDY_FILE)
OWN_CACHE = ".search-cache"  # of a search that has the cache turned off, while it runs
SETTING = "hydra.sweep.dir"


def check_sweep_folder(folder: Path, inputs: Iterable[Path]) -> None:
    """Raises UserError if a sweep would replace what it reads, or what no sweep wrote."""
    if not folder.is_dir():
        return
    jobs = [job.folder.relative_to(folder).as_posix() for job in jobs_in(folder)]
    refuse_inputs(inputs, folder, [*jobs, *RECORDS, *REPORT_FILES], SETTING)
    foreign = foreign_reports(folder)
    if not Sweep.is_in(folder):
        foreign += [folder / name for name in RECORDS if os.path.lexists(folder / name)]
    for entry in sorted(folder.iterdir()):
        is_empty = entry.is_dir() and not any(entry.iterdir())
        if entry.name.isdecimal() and not is_empty and not _holds_a_job(entry):
            foreign.append(entry)
    if foreign:
        raise foreign_file_error(foreign[0], SETTING)


def _holds_a_job(folder: Path) -> bool:
    return SweepJob.is_in(folder) or (Sweep.is_in(folder.parent) and Result.is_in(folder))


def set_the_sweep_aside(folder: Path) -> None:
    files = (folder / name for name in (SWEEP_FILE, STUDY_FILE, *REPORT_FILES))
    jobs = [job.folder for job in jobs_in(folder) if job.folder != folder]
    set_aside(folder, folder, [*jobs, *filter(Path.exists, files)], "sweep")


def set_aside(sweep: Path, parent: Path, paths: Sequence[Path], name: str) -> None:
    """Moves results from under `parent` out of the sweep's way, and keeps them."""
    place = sweep / EARLIER_FOLDER / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    while place.exists():
        place = place.with_name(f"{place.name}_")
    for path in paths:
        target = place / path.relative_to(parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
