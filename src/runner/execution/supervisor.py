"""Runs one job in its own process, and records how it ended."""

import json
import math
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import yaml

from runner.config import Config
from runner.core.errors import UnsupportedError, UserError
from runner.core.events import Event
from runner.core.files import remove_scratch
from runner.core.locks import TimingLock
from runner.core.memory import memory_log
from runner.core.redact import redact, redact_file, remember_secrets
from runner.core.terminal import printable
from runner.execution.job_folder import JobFolder, digests_of, names_written_by
from runner.execution.processes import can_fork, start_worker
from runner.planning.plan import make_plan, resolve
from runner.records.result import CONFIG_FILE, LOG_FILE, MEMORY_FILE, RESULT_FILE, SCORED, Result
from runner.records.sweep import MORE_TIME, Sweep, SweepJob
from runner.report.card import write_card
from runner.report.console import JobConsole
from runner.report.pages import write_job_page
from runner.tracking.abandoned import close_abandoned_jobs, marked_as_running, refuse_if_running
from runner.tracking.job_run import Tracker
from runner.tracking.store import Store


@dataclass(frozen=True)
class Request:
    values: Mapping[str, Any]  # as Hydra composed them
    overrides: list[str]
    folder: Path
    cwd: Path
    is_one_of_many: bool = False
    is_alone: bool = False  # `runner.evaluate` has no other model to compare it with
    destination: JobFolder | None = None  # where the job moves to, once it has a model


@dataclass(frozen=True)
class InSweep:
    sweep: Sweep
    job: SweepJob
    deadline: float | None = None  # by time.time()


def run_alone(request: Request) -> Result:
    """Runs a job that belongs to no sweep's record: a single job, or a dry run.

    Raises UserError, and writes nothing, if its folder has files and the job cannot run there.
    """
    remember_secrets(request.values)
    folder, is_dry = request.folder, request.values.get("dry_run") is True
    job_folder = None
    if not request.is_one_of_many and folder.is_dir() and any(folder.iterdir()):
        refuse_if_running(folder)
        plan = make_plan(resolve(request.values, request.overrides, request.cwd))
        job_folder = JobFolder(folder, plan)
        job_folder.check()
    if is_dry:
        return _run_dry(request)
    with marked_as_running(folder):
        if job_folder and job_folder.has_model:
            return _run_aside(request, job_folder)
        if job_folder:
            job_folder.clear()
        return supervise(request)


def _run_dry(request: Request) -> Result:
    """A dry run gets a folder of its own, since the job's may hold the result of a real run."""
    folder = Path(tempfile.mkdtemp(prefix="runner-dry-run-"))
    result = supervise(replace(request, folder=folder))
    if result.status != "failed" or not (folder / LOG_FILE).exists():
        shutil.rmtree(folder)
    return result


def _run_aside(request: Request, destination: JobFolder) -> Result:
    aside = destination.new_folder_aside()
    notice = (
        f"The earlier job in {destination.path} stays until this one has a model. Until then, "
        f"this job's files are in {aside}."
    )
    print(printable(notice), flush=True)
    with marked_as_running(aside):
        return supervise(replace(request, folder=aside, destination=destination))


def supervise(request: Request, place: InSweep | None = None) -> Result:
    """Checks the config, runs the job and, unless it is a dry run, records how it ended."""
    values, folder, cwd = request.values, request.folder, request.cwd
    remember_secrets(values)
    is_dry, deadline = values.get("dry_run") is True, place.deadline if place else None
    result = Result(status="failed", overrides=redact(request.overrides), folder=folder)
    names_before = {entry.name for entry in folder.iterdir()}
    console, store = JobConsole(), Store.named_by(values, cwd)
    sweep, child = (place.sweep.folder, (place.sweep, place.job)) if place else (None, None)
    config = plan = tracker = None
    try:
        config = resolve(values, request.overrides, cwd)
        values = config.model_dump(mode="json")
        plan = make_plan(config)
        _save_config(values, folder)
        order = {"config": values, "folder": str(folder), "sweep": sweep and str(sweep)}
        forked = request.is_one_of_many and can_fork(config.device)
        with (
            console,
            start_worker(order, cwd, forked=forked) as (worker, events),
            memory_log(worker.pid, folder / MEMORY_FILE, lambda: console.stage),
            _killed_at(deadline, worker),
        ):
            # Opened once the worker is on its way, since both spend seconds on imports.
            if not is_dry:
                with TimingLock(sweep).take(alone=False):
                    tracker = Tracker(store, values, result, child).start()
                    if not (place and place.job.number):
                        close_abandoned_jobs(store, result, config.output_dir)
            for algorithms in _follow(worker, events, result, tracker, console):
                config = config.model_copy(update={"algorithm": algorithms})
                values = config.model_dump(mode="json")
                _save_config(values, folder)
                if tracker:
                    tracker.update_settings(values)
        if result.status == "killed" and time.time() >= (deadline or math.inf):
            raise UnsupportedError(f"Time ran out during {console.stage}. {MORE_TIME}")
    except UserError as error:
        result.status = "skipped" if isinstance(error, UnsupportedError) else "failed"
        result.error = str(error)
    except KeyboardInterrupt:
        result.status = "interrupted"
        result.error = "Interrupted. The same command resumes from the cache and last checkpoint."
    if result.status == "skipped" and not request.is_one_of_many:
        result.status = "failed"
    result.error = redact(result.error)
    if place and tracker is None:  # a sweep lists the jobs that never started, too
        with suppress(OSError):
            _save_config(values, folder)
        tracker = Tracker(store, values, result, child).start()
    redact_file(folder / LOG_FILE)
    if request.is_alone:
        result.keep_own_figures()
    if not is_dry:
        has_model = result.status in SCORED and "size_mb" in result.metrics
        if config and has_model and not config.tuning.only:
            _describe(result, config)
        _record(result, names_written_by(plan, names_before))
        if request.destination and has_model and result.status in SCORED:
            _move(result, request.destination)
        if tracker and not tracker.finish():
            with suppress(OSError):
                result.save()  # now with the warning that MLflow's copy is incomplete
    console.conclude(result, None if is_dry else config, store.ui_command)
    return result


def _save_config(values: Mapping[str, Any], folder: Path) -> None:
    """Saves it without OmegaConf, which would parse a `${` in the user's text."""
    text = yaml.safe_dump(redact(dict(values)), sort_keys=False, allow_unicode=True)
    (folder / CONFIG_FILE).write_text(text, encoding="utf-8")


def _describe(result: Result, config: Config) -> None:
    try:
        if not config.evaluation.reference:  # a saved model's folder is the user's
            write_card(result, config)
        write_job_page(result, config)
    except OSError as error:
        result.status = "failed"
        result.error = f"Cannot write {error.filename}: {error.strerror}. Free some space."


def _record(result: Result, names: Collection[str]) -> None:
    """`names` are those that the job may have written in its folder."""
    remove_scratch(result.folder)
    try:
        result.files = digests_of(result.folder, names)
        result.save()
    except OSError as error:
        result.status = "failed"
        file = result.folder / RESULT_FILE
        result.error = f"Cannot write {file}: {error.strerror}. Free some space."


def _move(result: Result, destination: JobFolder) -> None:
    try:
        destination.take_job(result.folder)
        result.folder = destination.path
    except (UserError, OSError) as error:
        result.status = "failed"
        result.error = f"The job stays in {result.folder}, since it cannot be moved: {error}"
        with suppress(OSError):
            result.save()


@contextmanager
def _killed_at(deadline: float | None, worker: Any) -> Iterator[None]:
    timer = threading.Timer(0 if deadline is None else deadline - time.time() + 0.1, worker.kill)
    if deadline is not None:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _events(connection: Connection) -> Iterator[Event]:
    with suppress(EOFError, OSError):  # the worker has died
        while True:
            yield json.loads(connection.recv_bytes())


def _follow(
    worker: Any, events: Connection, result: Result, tracker: Tracker | None, console: JobConsole
) -> Iterator[dict[str, Any]]:
    """Records the job's events until it ends. Yields its algorithms, if it has added one."""
    for event in _events(events):
        if event["kind"] not in ("step", "progress"):
            event = redact(event)
        result.take(event)
        if event["kind"] == "end":
            return
        if event["kind"] == "algorithms":
            yield event["values"]
        if event["kind"] == "metrics" and tracker:
            tracker.log_settings()  # they are final once the first stage has ended
        if event["kind"] == "step" and tracker:
            tracker.log_step(event["step"], event["values"])
        console.show(event)

    code, stage = worker.wait(), console.stage
    if code >= 0:
        result.error = f"The job's process exited with status {code} during {stage}. See the log."
        return
    result.status = "killed"
    result.error = f"The job's process was killed by {signal.Signals(-code).name} during {stage}."
    if -code == signal.SIGKILL:
        result.error += (
            " If memory ran out, lower the batch size or data.max_length (for a language model, "
            "data.window)."
        )
    if -code == signal.SIGSEGV:
        result.error += (
            " On a CPU with AMX, OpenVINO crashes on some int8 convolutions. To avoid that, set "
            "ONEDNN_MAX_CPU_ISA=AVX512_CORE_BF16, here and where you deploy the model."
        )
