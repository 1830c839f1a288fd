"""Opens a sweep or resumes one, and ends it with a report, however its jobs ended."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from runner.config import SearchConfig, parse
from runner.core import digests, locks
from runner.core.errors import UserError
from runner.core.redact import redact, redact_file
from runner.execution.processes import can_fork, start_fork_server
from runner.planning.plan import resolve
from runner.records.result import RESULT_FILE, Result
from runner.records.search import SearchPlan
from runner.records.sweep import SWEEP_FILE, Sweep, jobs_in
from runner.report.files import write_report
from runner.report.table import print_report
from runner.sweep import submitit_files
from runner.sweep.folder import HYDRA_FILE, OWN_CACHE, check_sweep_folder, set_the_sweep_aside
from runner.sweep.from_python import tell_the_caller
from runner.sweep.hydra_config import Multirun
from runner.sweep.jobs import jobs_are_current
from runner.sweep.search.plan import describe, plan_search
from runner.sweep.timing import time_together
from runner.tracking.store import Store
from runner.tracking.sweep_run import finish_parent, start_parent

LOCK_FILE = ".sweep.lock"
CHOSEN_BY_A_SEARCH = (
    "algorithm=",
    "algorithm.",
    "train.start_from=",
    "tuning.enabled=",
    "tuning.only=",
)
VANISHED = (
    "The job ended without a result: its launcher's process was killed, such as by a time or a "
    "memory limit. The same command runs it again."
)


class Session:
    def __init__(self, multirun: Multirun) -> None:
        start, cwd = time.time(), multirun.cwd
        values = multirun.values("output_dir", "tracking", "search", "cache", "device")
        search = parse(SearchConfig, values["search"], "search")
        self.store, self.is_search = Store.named_by(values, cwd), search.enabled
        self._held = ExitStack()
        self._stays_on_this_host = multirun.stays_on_this_host
        _check_places(multirun)
        plan, gate = _plan_search(multirun) if search.enabled else (None, [])
        command = digests.of_values(multirun.overrides, str(cwd))
        inputs = digests.of_values(multirun.digest(), redact(self.store.uri))
        self._is_current = partial(_is_current, inputs if values["cache"]["enabled"] else None)
        self.sweep = sweep = self._claim(multirun.folder, command, multirun.names_its_folder)
        tell_the_caller(sweep.folder)
        statuses = {sweep.status, *(result.status for result in sweep.results())}
        if statuses == {"finished"} and self._is_current(sweep):
            self._show_again()
        if multirun.runs_jobs_here and can_fork(values["device"]):
            start_fork_server(cwd)
        sweep.inputs = inputs
        sweep.overrides, sweep.swept = redact(multirun.overrides + gate), redact(multirun.swept)
        sweep.status, sweep.winner, sweep.verdict, sweep.finals = "running", None, [], {}
        sweep.deadline = start + 60 * search.minutes if search.enabled else None
        sweep.timings, sweep.search, sweep.ran_out_of_time = {}, plan, False
        settings = multirun.settings(without="algorithm" if search.enabled else None)
        sweep.mlflow_run_id = start_parent(self.store, sweep, settings)
        sweep.save()
        if plan:
            print(describe(plan), flush=True)
        multirun.steer(sweep.folder, multirun.overrides + gate)
        self._submitit_folder = multirun.submitit_folder
        if self._submitit_folder:
            submitit_files.make_private(self._submitit_folder)

    def close(self, *, interrupted: bool, crashed: bool) -> bool:
        """Returns whether the sweep succeeded."""

        sweep = self.sweep
        redact_file(sweep.folder / HYDRA_FILE)
        if self._submitit_folder:
            submitit_files.remove_secrets(self._submitit_folder, sweep.folder)
        jobs = jobs_in(sweep.folder)
        sweep.list_jobs(jobs)
        if self.is_search:  # it ran in the launcher's process
            sweep.ran_out_of_time = Sweep.load(sweep.folder).ran_out_of_time
        for job in jobs:
            if not (job.folder / RESULT_FILE).exists():
                Result(
                    status="interrupted" if interrupted else "killed",
                    error="Interrupted." if interrupted else VANISHED,
                    overrides=job.overrides,
                    folder=job.folder,
                ).save()
        results = sweep.results()
        sweep.status = "interrupted"
        sweep.save()
        if self.is_search and not interrupted and results:
            self._hold_finals()
        elif self.is_search and any(result.status == "finished" for result in results):
            print("\nThe search is stopped. Ctrl-C again ends it with no winner.")
            with suppress(KeyboardInterrupt):
                self._hold_finals()
        elif not interrupted and self._stays_on_this_host:
            time_together(sweep)
        shutil.rmtree(sweep.folder / OWN_CACHE, ignore_errors=True)
        statuses = {result.status for result in results}
        is_clean = statuses <= {"finished", "skipped"} and not crashed
        went_well = sweep.winner if self.is_search else is_clean
        if not interrupted and not (crashed and "killed" in statuses):
            sweep.status = "finished" if went_well else "failed"
        report_sweep(sweep, self.store, shows_table=bool(results))
        self._held.close()
        return sweep.status == "finished"

    def _show_again(self) -> NoReturn:
        """Shows the report and exits before Hydra composes each job, which is the slow part."""

        print(
            "Every job is done, and nothing that they depend on has changed. To time them again, "
            "name a new hydra.sweep.dir."
        )
        print_report(self.sweep)
        print(f"MLflow:  {self.store.ui_command}")
        raise SystemExit(0)

    def _hold_finals(self) -> None:
        from runner.sweep.search.finals import choose_winner

        print("\nComparing the finalists.", flush=True)
        try:
            choose_winner(self.sweep, times_here=self._stays_on_this_host)
        except UserError as error:
            self.sweep.verdict = [f"There is no winner, since the finals failed: {error}"]

    def _claim(self, folder: Path, command: str, is_named: bool) -> Sweep:
        """Returns this command's last sweep if it can resume, or else a new one in `folder`."""
        folders = [folder] if is_named else sorted(folder.parent.glob("*"), reverse=True)
        for earlier in (one for one in _sweeps(folders) if one.command == command):
            has_ended = earlier.status in ("finished", "failed")
            # Once anything has changed, its results stay where their users expect them.
            if has_ended and not is_named and not self._is_current(earlier):
                break
            if self._lock(earlier.folder):
                print(f"Resuming the sweep in {earlier.folder}.", flush=True)
                return earlier
        folder.mkdir(parents=True, exist_ok=True)
        if not self._lock(folder):
            raise UserError(f"Another sweep is running in {folder}. Set another hydra.sweep.dir.")
        if (folder / SWEEP_FILE).exists():
            set_the_sweep_aside(folder)
        return Sweep(command=command, folder=folder)

    def _lock(self, folder: Path) -> bool:
        with suppress(BlockingIOError):
            self._held.enter_context(
                locks.held(folder / LOCK_FILE, alone=True, on_wait=locks.give_up)
            )
            return True
        return False


def report_sweep(sweep: Sweep, store: Store, *, shows_table: bool) -> None:
    """Saves an ended sweep with its report, and closes its run."""
    sweep.save()
    files = [sweep.folder / SWEEP_FILE, *(write_report(sweep) if sweep.jobs else ())]
    try:
        finish_parent(store, sweep, sweep.results(), files)
    except Exception as error:
        print(
            f"Warning: MLflow missed the end of the sweep ({redact(str(error))[:200]}). Send "
            f"it later with python -m runner.tracking {sweep.folder}"
        )
    if shows_table:
        print_report(sweep)
        print(f"MLflow:  {store.ui_command}")


def plan_dry_sweep(multirun: Multirun, at_end: ExitStack) -> None:
    """Hydra's own files go to a folder that is removed, since the sweep's may hold real results."""
    _check_places(multirun)
    search = parse(SearchConfig, multirun.values("search")["search"], "search")
    plan, gate = _plan_search(multirun) if search.enabled else (None, [])
    algorithms = []
    if plan:
        print(describe(plan), flush=True)
        algorithms = [
            "none",
            *([] if not plan.has_tuning_rows else ["quantization"]),
            *plan.presets,
        ]
    multirun.folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = tempfile.mkdtemp(prefix=".scratch-", dir=multirun.folder.parent)
    at_end.callback(shutil.rmtree, scratch, ignore_errors=True)
    multirun.steer(Path(scratch), multirun.overrides + gate, algorithms)
    if folder := multirun.submitit_folder:
        at_end.callback(submitit_files.remove_secrets, folder, Path(scratch))


def _check_places(multirun: Multirun) -> None:
    check_sweep_folder(multirun.folder, multirun.named_paths())
    store = Store.named_by(multirun.values("output_dir", "tracking"), multirun.cwd)
    if store.is_sqlite and not multirun.stays_on_this_host:
        raise UserError(
            "This launcher may run the jobs on other hosts, and the MLflow store is a SQLite "
            "file, which writers on several hosts can corrupt. Start an MLflow server, and give "
            "its address as tracking.uri=http://HOST:PORT."
        )


def _is_current(inputs: str | None, sweep: Sweep) -> bool:
    return sweep.inputs == inputs and jobs_are_current(sweep.folder)


def _sweeps(folders: list[Path]) -> Iterator[Sweep]:
    for folder in folders:
        with suppress(UserError):
            yield Sweep.load(folder)


def _plan_search(multirun: Multirun) -> tuple[SearchPlan, list[str]]:
    """Returns the plan, and the overrides to add."""
    own = [one for one in multirun.overrides if one.startswith(CHOSEN_BY_A_SEARCH)]
    if clashing := multirun.swept + own:
        raise UserError(
            "experiment=fastest chooses the algorithms, and takes one value for each other "
            f"setting. Drop {clashing[0]}."
        )
    config = resolve(multirun.values(), multirun.overrides, multirun.cwd)
    if not config.benchmark.enabled or config.runtime.engine != "openvino":
        raise UserError(
            "experiment=fastest times models on OpenVINO. Leave benchmark.enabled and "
            "runtime.engine unset."
        )
    return plan_search(config)
