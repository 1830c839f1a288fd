"""Closes the single jobs whose supervisor was killed. A sweep does that for its own jobs.

A job holds a lock on a marker file in its folder for as long as it runs, and a kill frees the lock.
"""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from runner.core import locks
from runner.core.errors import UserError
from runner.core.files import remove_scratch
from runner.core.redact import redact_file
from runner.records.result import LOG_FILE, MEMORY_FILE, RESULT_FILE, Result
from runner.tracking.store import PARENT_TAG, Store

MARKER_FILE = ".running"
KILLED = "The command was killed. The same command resumes from the cache and the last checkpoint."
# Jobs of release 0.1 have no marker, but write their memory log several times a second.
SILENT_SECONDS = 600


def refuse_if_running(folder: Path) -> None:
    if locks.is_held(folder / MARKER_FILE):
        raise _is_running(folder)


def _is_running(folder: Path) -> UserError:
    return UserError(f"Another job is running in {folder}. Set another hydra.run.dir.")


@contextmanager
def marked_as_running(folder: Path) -> Iterator[None]:
    marker, aside = folder / MARKER_FILE, folder / f"{MARKER_FILE}.partial"
    refuse_if_running(folder)
    with ExitStack() as held:
        try:
            # Locked before it has its name, so that no other job can take it for abandoned.
            held.enter_context(locks.held(aside, alone=True, on_wait=locks.give_up))
        except BlockingIOError:
            raise _is_running(folder) from None
        aside.replace(marker)
        remove_scratch(folder)
        yield
        marker.unlink(missing_ok=True)


def close_abandoned_jobs(store: Store, own: Result, output_dir: Path) -> None:
    """Tidying up must never cost this job, so what cannot be closed is left for the next one."""
    with suppress(Exception):
        for run in store.client.search_runs([store.experiment_id], "status = 'RUNNING'"):
            is_single_job = "job_folder" in run.data.tags and PARENT_TAG not in run.data.tags
            if is_single_job and run.info.run_id != own.mlflow_run_id:
                with suppress(OSError, UserError):
                    _close_run(store, run, own.folder)
    # These were killed before they had a run, or theirs is in another experiment.
    for marker in output_dir.glob(f"runs/*/{MARKER_FILE}"):
        with suppress(OSError):
            if not locks.is_held(marker):
                _close_folder(marker.parent)


def _close_run(store: Store, run: Any, own_folder: Path) -> None:
    folder, run_id = Path(run.data.tags["job_folder"]), run.info.run_id
    status, error = "killed", KILLED
    if not folder.exists():  # deleted, or on another machine that shares the store
        if run.data.tags.get("host") != socket.gethostname():
            return
    elif folder != own_folder:
        if not _has_ended(folder):
            return
        _close_folder(folder)
        result = Result.load(folder) if (folder / RESULT_FILE).exists() else None
        if result and result.mlflow_run_id in (None, run_id):  # it was killed as it reported
            status, error = result.status, result.error or ""
            for name, value in result.metrics.items():
                store.client.log_metric(run_id, name, value)
    store.end_run(run_id, status, error)


def _close_folder(folder: Path) -> None:
    remove_scratch(folder)
    redact_file(folder / LOG_FILE)
    (folder / MARKER_FILE).unlink(missing_ok=True)


def _has_ended(folder: Path) -> bool:
    if (folder / MARKER_FILE).exists():
        return not locks.is_held(folder / MARKER_FILE)
    if (folder / RESULT_FILE).exists():
        return True
    return time.time() - (folder / MEMORY_FILE).stat().st_mtime > SILENT_SECONDS
