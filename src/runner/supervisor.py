"""Runs one job in its own process, and records how it ended."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from runner.config import Config
from runner.errors import UnsupportedError, UserError
from runner.events import Event
from runner.locks import Turns
from runner.measure.memory import memory_log
from runner.plan import make_plan, resolve
from runner.redact import redact
from runner.report.console import JobConsole
from runner.result import ANSWERS_FILE, CONFIG_FILE, LOG_FILE, MEMORY_FILE, RESULT_FILE, Result
from runner.tracking.job_run import UNSENT_FILE, Child, Tracker
from runner.tracking.store import Store

WORKER_ENVIRONMENT = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "PYTHONFAULTHANDLER": "1",
    "PYTHONUNBUFFERED": "1",
}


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
) -> Result:
    """Checks the config, runs the job and writes its result.json, however it ends."""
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
        OmegaConf.save(redact(values), folder / CONFIG_FILE)
        with (
            console,
            _worker(config, folder, cwd, turns) as worker,
            memory_log(worker.pid, folder / MEMORY_FILE, lambda: console.stage),
            _killed_at(sweep.deadline if sweep else None, worker),
        ):
            # Opened once the worker is on its way: both spend seconds on imports.
            with turns.take(alone=False):
                tracker = Tracker(store, values, result, child).start()
            _follow(worker, result, tracker, console)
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

    if result.status == "skipped" and not sweep:
        result.status = "failed"
    result.error = redact(result.error)
    if sweep and tracker is None:  # a sweep lists the jobs that never started, too
        with suppress(OSError):
            OmegaConf.save(redact(dict(values)), folder / CONFIG_FILE)
        tracker = Tracker(store, values, result, child).start()
    _record(result, tracker)
    console.conclude(result, config, store.ui_command)
    return result


def _record(result: Result, tracker: Tracker | None) -> None:
    for scratch in result.folder.glob(".scratch-*"):
        shutil.rmtree(scratch, ignore_errors=True)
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
def _killed_at(deadline: float | None, worker: subprocess.Popen[str]) -> Iterator[None]:
    timer = threading.Timer(0 if deadline is None else deadline - time.time() + 0.1, worker.kill)
    if deadline is not None:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def _worker(
    config: Config, folder: Path, cwd: Path, turns: Turns
) -> Iterator[subprocess.Popen[str]]:
    request = {
        "config": config.model_dump(mode="json"),
        "folder": str(folder),
        "sweep": str(turns.sweep or ""),
    }
    with (
        (folder / LOG_FILE).open("w") as log,
        subprocess.Popen(
            # -P: a user's own datasets.py or runner.py must not shadow ours.
            [sys.executable, "-P", "-m", "runner.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=cwd,
            env=WORKER_ENVIRONMENT | dict(os.environ),
            encoding="utf-8",
        ) as worker,
    ):
        try:
            # stdin stays open: the worker exits when it closes, so it never outlives us.
            print(json.dumps(request), file=worker.stdin, flush=True)
            yield worker
        finally:
            worker.kill()


def _follow(
    worker: subprocess.Popen[str], result: Result, tracker: Tracker, console: JobConsole
) -> None:
    for line in worker.stdout or ():
        if not line.endswith("\n"):
            break  # it died in mid-line
        event: Event = json.loads(line)
        match event["kind"]:
            case "metrics":
                result.metrics |= event["values"]
            case "environment":
                result.environment |= event["values"]
            case "reused":
                result.reused.append(event["name"])
            case "warning":
                result.warnings.append(event["text"])
            case "step":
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
