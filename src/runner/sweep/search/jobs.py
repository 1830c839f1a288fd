"""Runs the jobs and the points of a search one after another, each in a process of its own."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hydra import compose
from hydra.core.hydra_config import HydraConfig

from runner.core.errors import UserError
from runner.execution.supervisor import Request
from runner.planning.compose import explained, plain
from runner.planning.saved_config import key_of
from runner.records.result import Result
from runner.records.sweep import POINTS_FOLDER, Sweep, SweepJob, jobs_in
from runner.sweep.folder import OWN_CACHE, set_aside
from runner.sweep.jobs import run_sweep_job

FIRST_POINT_NUMBER = 1001  # among the sweep's runs in MLflow, after every job
# None of these may shape a cached stage, or the delivered model would not be the point's.
OF_A_POINT = ("tuning.only=true", "tracking.log_model=false", "benchmark.serving=false")


class SearchJobs:
    def __init__(self, sweep: Sweep, request: Request) -> None:
        self._sweep, self._request = sweep, request
        self._jobs: list[Path] = []
        self._points: list[Path] = []

    @property
    def seconds_left(self) -> float:
        return (self._sweep.deadline or 0) - time.time()

    def job(self, settings: Sequence[str], seconds: float | None = None) -> Result:
        """Runs a job that is scored on the evaluation rows, and stops it after `seconds`."""
        number = len(self._jobs)
        self._jobs.append(self._sweep.folder / str(number))
        return self._run(number, self._jobs[-1], self._overrides(settings), seconds)

    def point(self, settings: Sequence[str], seconds: float) -> Result:
        """Runs a job that is scored on the tuning rows alone."""
        number = FIRST_POINT_NUMBER + len(self._points)
        self._points.append(self._next_point)
        return self._run(number, self._points[-1], self._overrides(settings, OF_A_POINT), seconds)

    def earlier_setting(self, key: str) -> str | None:
        """Returns the override that the next point had for this key, in a search that resumes."""
        with suppress(UserError):
            overrides = SweepJob.load(self._next_point).overrides
            return next((one for one in overrides if key_of(one) == key), None)
        return None

    def set_stale_jobs_aside(self, *, keeps_points: bool) -> None:
        """An earlier run of this search may have gone another way, or had other data."""
        folder, current = self._sweep.folder, {*self._jobs, *self._points}
        stale = [job.folder for job in jobs_in(folder) if job.folder not in current]
        if keeps_points:
            stale = [one for one in stale if one.parent == folder]
        if stale:
            set_aside(folder, folder, stale, "search")

    @property
    def _next_point(self) -> Path:
        return self._sweep.folder / POINTS_FOLDER / str(len(self._points) + 1)

    def _overrides(self, settings: Sequence[str], forced: Sequence[str] = ()) -> list[str]:
        """The user's own overrides win over `settings`, but not over `forced`."""
        by_key = {key_of(one): one for one in settings}
        typed = [one for one in self._request.overrides if key_of(one) not in map(key_of, forced)]
        typed_keys = set(map(key_of, typed))
        return [*typed, *(one for key, one in by_key.items() if key not in typed_keys), *forced]

    def _run(
        self, number: int, folder: Path, overrides: list[str], seconds: float | None
    ) -> Result:
        hydra, first = HydraConfig.get(), self._request.values
        search_path = [one for one in hydra.overrides.hydra if key_of(one) == "hydra.searchpath"]
        with explained(overrides):
            values = plain(compose(hydra.job.config_name, [*search_path, *overrides]))
        values |= {"output_dir": first["output_dir"], "cache": first["cache"]}
        if not values["cache"]["enabled"]:  # or each point would make the baseline again
            values["cache"] = {"enabled": True, "dir": str(self._sweep.folder / OWN_CACHE)}
        folder.mkdir(parents=True, exist_ok=True)
        request = replace(self._request, values=values, overrides=overrides, folder=folder)
        deadline = None if seconds is None else time.time() + seconds
        result = run_sweep_job(self._sweep, number, request, deadline)
        if result.status == "killed":  # all that follows depends on it, and a crash seldom repeats
            print("  The search tries it once more.", flush=True)
            result = run_sweep_job(self._sweep, number, request, deadline)
        if result.status == "interrupted":
            raise KeyboardInterrupt
        return result
