"""Runs one job in its own process, and records how it ended."""

import json
import math
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import yaml

from runner.config import Config
from runner.core.errors import UnsupportedError, UserError
from runner.core.events import Event
from runner.core.locks import Turns
from runner.core.memory import memory_log
from runner.core.redact import redact, redact_file, remember_secrets
from runner.core.result import ANSWERS_FILE, CONFIG_FILE, LOG_FILE, MEMORY_FILE, RESULT_FILE, Result
from runner.execution.processes import Process, can_fork, start_worker
from runner.planning.plan import make_plan, resolve
from runner.report.console import JobConsole
from runner.tracking.abandoned import close_abandoned_jobs, marked_as_running, remove_scratch
from runner.tracking.job_run import UNSENT_FILE, Child, Tracker
from runner.tracking.store import Store


@dataclass(frozen=True)
class InSweep:
    folder: Path  # the sweep's
    child: Child
    deadline: float | None = None  # by time.time()
    skip: str | None = None  # why the job is not worth running


def supervise(
    values: Mapping[str, Any],
    overrides: Sequence[str],
    folder: Path,
    cwd: Path,
    sweep: InSweep | None = None,
    *,
    is_one_of_many: bool = False,
) -> Result:
    """Checks the config, runs the job and writes its result.json, however it ends.

    A dry run writes none, and no MLflow run: it measures nothing.
    """
    is_single = sweep is None and values.get("dry_run") is not True
    with marked_as_running(folder) if is_single else nullcontext():
        return _supervise(values, overrides, folder, cwd, sweep, is_one_of_many)


def _supervise(
    values: Mapping[str, Any],
    overrides: Sequence[str],
    folder: Path,
    cwd: Path,
    sweep: InSweep | None,
    is_one_of_many: bool,
) -> Result:
    remember_secrets(values)
    is_dry, in_sweep = values.get("dry_run") is True, is_one_of_many or sweep is not None
    result = Result(status="failed", overrides=redact(list(overrides)), folder=folder)
    for earlier in (RESULT_FILE, ANSWERS_FILE, UNSENT_FILE):
        (folder / earlier).unlink(missing_ok=True)
    console, store = JobConsole(), Store.named_by(values, cwd)
    turns, child = Turns(sweep.folder if sweep else None), sweep.child if sweep else None
    config = tracker = None
    try:
        config = resolve(values, overrides, cwd)
        values = config.model_dump(mode="json")
        make_plan(config)
        if sweep and sweep.skip:
            raise UnsupportedError(sweep.skip)
        _save_config(values, folder)
        forked = in_sweep and can_fork(config.device)
        with (
            console,
            start_worker(
                _request(config, folder, turns), folder / LOG_FILE, cwd, forked=forked
            ) as (worker, events),
            memory_log(worker.pid, folder / MEMORY_FILE, lambda: console.stage),
            _killed_at(sweep.deadline if sweep else None, worker),
        ):
            # Opened once the worker is on its way: both spend seconds on imports.
            if not is_dry:
                with turns.take(alone=False):
                    tracker = Tracker(store, values, result, child).start()
                    if not (child and child.number):
                        close_abandoned_jobs(store, result, config.output_dir)
            _follow(worker, events, result, tracker, console)
        if result.status == "killed" and sweep and time.time() >= (sweep.deadline or math.inf):
            raise UnsupportedError(f"Time ran out during {console.stage}. Raise search.minutes.")
    except UserError as error:
        result.status = "skipped" if isinstance(error, UnsupportedError) else "failed"
        result.error = str(error)
    except KeyboardInterrupt:
        result.status = "interrupted"
        result.error = (
            "Interrupted. The same command goes on from the cache and the last checkpoint."
        )

    if result.status == "skipped" and not in_sweep:
        result.status = "failed"
    result.error = redact(result.error)
    if sweep and tracker is None:  # a sweep lists the jobs that never started, too
        with suppress(OSError):
            _save_config(values, folder)
        tracker = Tracker(store, values, result, child).start()
    redact_file(folder / LOG_FILE)
    if not is_dry:
        _record(result, tracker)
    console.conclude(result, None if is_dry else config, store.ui_command)
    return result


def dry_run(
    values: Mapping[str, Any], overrides: Sequence[str], cwd: Path, *, is_one_of_many: bool = False
) -> Result:
    """In a folder of its own, since the job's may hold the result of a real run."""
    folder = Path(tempfile.mkdtemp(prefix="runner-dry-run-"))
    result = supervise(values, overrides, folder, cwd, is_one_of_many=is_one_of_many)
    if result.status != "failed" or not (folder / LOG_FILE).exists():
        shutil.rmtree(folder)
    return result


def _save_config(values: Mapping[str, Any], folder: Path) -> None:
    """Not with OmegaConf, which would parse a `${` in the user's text."""
    text = yaml.safe_dump(redact(dict(values)), sort_keys=False, allow_unicode=True)
    (folder / CONFIG_FILE).write_text(text, encoding="utf-8")


def _record(result: Result, tracker: Tracker | None) -> None:
    remove_scratch(result.folder)
    try:
        result.save()
    except OSError as error:
        result.status = "failed"
        result.error = (
            f"Cannot write {result.folder / RESULT_FILE}: {error.strerror}. Free some space."
        )
    if tracker and not tracker.finish():
        with suppress(OSError):
            result.save()  # now with the warning that MLflow's copy is incomplete


@contextmanager
def _killed_at(deadline: float | None, worker: Process) -> Iterator[None]:
    timer = threading.Timer(0 if deadline is None else deadline - time.time() + 0.1, worker.kill)
    if deadline is not None:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _request(config: Config, folder: Path, turns: Turns) -> str:
    values = config.model_dump(mode="json")
    return json.dumps({"config": values, "folder": str(folder), "sweep": str(turns.sweep or "")})


def _follow(
    worker: Process, events: IO[str], result: Result, tracker: Tracker | None, console: JobConsole
) -> None:
    for line in events:
        if not line.endswith("\n"):
            break  # it died in mid-line
        event: Event = json.loads(line)
        if event["kind"] not in ("step", "progress"):
            event = redact(event)
        match event["kind"]:
            case "metrics":
                result.metrics |= event["values"]
            case "environment":
                result.environment |= event["values"]
            case "reused":
                result.reused.append(event["name"])
            case "warning":
                result.warnings.append(event["text"])
            case "step" if tracker:
                tracker.log_step(event["step"], event["values"])
            case "end":
                result.status, result.error = event["status"], event["error"]
                return
        console.show(event)

    code, stage = worker.wait(), console.stage
    if code >= 0:
        result.error = f"The job's process exited with status {code} during {stage}. See the log."
        return
    result.status = "killed"
    result.error = f"The job's process was killed by {signal.Signals(-code).name} during {stage}."
    if -code == signal.SIGKILL:
        result.error += " If memory ran out, lower the batch size or data.max_length."
