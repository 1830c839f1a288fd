"""`sweep.json`, which lists a sweep's jobs and its winner, and each job's `job.json`."""

import pkgutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from runner.core.errors import UserError
from runner.records.result import PAGE_FILE, Record, Result
from runner.records.search import SearchPlan

SWEEP_FILE, JOB_FILE = "sweep.json", "job.json"
CSV_FILE = "report.csv"
REPORT_FILES = PAGE_FILE, CSV_FILE
EARLIER_FOLDER = "earlier"  # holds results that no longer belong to the sweep
POINTS_FOLDER = "points"  # holds the jobs of a search that only its tuning rows score
TO_MAKE_AGAIN = "To make it again: python -m runner "  # begins a verdict's last sentence
MORE_TIME = "Raise search.minutes."  # ends the error of a job for which a search had no time


class Sweep(Record):
    file_name = SWEEP_FILE
    advice = "Give a sweep's folder."

    format: Literal[1] = 1
    status: Literal["running", "finished", "failed", "interrupted"] = "running"
    jobs: list[str] = []  # folders, relative to the sweep's
    points: list[str] = []  # likewise
    search: SearchPlan | None = None
    ran_out_of_time: bool = False  # the search did
    winner: str | None = None
    verdict: list[str] = []  # what the search found, in sentences
    finals: dict[str, dict[str, float]] = {}  # latency and test scores
    timings: dict[str, dict[str, float]] = {}  # of the jobs that were timed again together
    is_evaluation: bool = False  # `runner.evaluate` made it, and its first job is the baseline
    overrides: list[str] = []
    swept: list[str] = []  # the overrides with several values
    command: str = ""  # a digest, by which the same command finds it again
    inputs: str = ""  # a digest of its YAML files and its store, as they were when it last ran
    deadline: float | None = None  # of a search's jobs, in seconds since 1970
    mlflow_run_id: str | None = None

    def results(self) -> list[Result]:
        return [self._result(self.folder / job) for job in self.jobs]

    @property
    def winning_result(self) -> Result:
        """Raises UserError if this is no search, or it has no winner."""
        if self.winner is None:
            raise UserError(f"The sweep in {self.folder} has no winner.")
        return Result.load(self.folder / self.winner)

    def _repr_html_(self) -> str:
        return str(pkgutil.resolve_name("runner.report.notebook:sweep_html")(self))

    def point_results(self) -> list[Result]:
        return [self._result(self.folder / point) for point in self.points]

    def list_jobs(self, jobs: Iterable["SweepJob"]) -> None:
        folders = [job.folder.relative_to(self.folder) for job in jobs]
        is_search = self.search is not None
        self.points = [
            f.as_posix() for f in folders if is_search and f.parts[:1] == (POINTS_FOLDER,)
        ]
        self.jobs = [f.as_posix() for f in folders if f.as_posix() not in self.points]

    def _result(self, folder: Path) -> Result:
        try:
            return Result.load(folder)
        except UserError as error:
            return Result(status="failed", error=str(error), folder=folder)


class SweepJob(Record):
    """Written as a job starts, so that the sweep knows of one that dies without a result."""

    file_name = JOB_FILE

    format: Literal[1] = 1
    number: int
    overrides: list[str]
    fingerprint: str | None
    files: dict[str, list[int]] = {}  # the size and modification time of each delivered file

    def name_in(self, sweep: Sweep) -> str:
        """Returns the overrides that set this job apart from the sweep's others."""
        if sweep.search:  # the others are many, and follow from the algorithms
            return " ".join(text for text in self.overrides if _key(text) == "algorithm")
        # Compared by key, since Hydra respells values.
        fixed = set(map(_key, sweep.overrides)) - set(map(_key, sweep.swept))
        return " ".join(one for one in self.overrides if _key(one) not in fixed)


def jobs_in(sweep: Path) -> list[SweepJob]:
    """Returns the jobs that have started, in order."""
    jobs = []
    for file in sweep.rglob(JOB_FILE):
        place = file.relative_to(sweep)
        is_of_another = any((sweep / inner / SWEEP_FILE).exists() for inner in place.parents[:-1])
        if place.parts[0] != EARLIER_FOLDER and not is_of_another:
            with suppress(UserError):
                jobs.append(SweepJob.load(file.parent))
    return sorted(jobs, key=lambda job: job.number)


def _key(override: str) -> str:
    return override.partition("=")[0]
