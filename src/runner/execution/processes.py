"""Starts a job's process: a new interpreter or, in a sweep, a fork of one that is ready."""

import json
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from multiprocessing.context import ForkServerProcess
from pathlib import Path
from typing import Any

import psutil

from runner.execution import worker

ENVIRONMENT = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "PYTHONFAULTHANDLER": "1",
    "PYTHONSAFEPATH": "1",  # a user's own datasets.py or runner.py must not shadow ours
    "PYTHONUNBUFFERED": "1",
}
_server_environment: dict[str, str] = {}


class Fork(ForkServerProcess):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def run(self) -> None:
        from runner.execution.preload import record_imports

        worker.main(self._connection, record_imports)

    def wait(self) -> int:
        self.join()
        return int(self.exitcode or 0)


@contextmanager
def start_worker(
    request: dict[str, Any], cwd: Path, *, forked: bool
) -> Iterator[tuple[Any, Connection]]:
    """Yields the process and the connection that carries its events, and ends it afterwards."""
    ours, theirs = multiprocessing.Pipe()
    process: Any = None
    with theirs:
        if forked:
            with suppress(OSError, EOFError):  # the server has died
                start_fork_server(cwd)
                with _as_for_a_worker(cwd):
                    (fork := Fork(theirs)).start()
                process = fork
        if process is None:
            command = [sys.executable, "-m", worker.__name__, str(theirs.fileno())]
            with _as_for_a_worker(cwd):
                process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
                )
    try:
        with ours:  # the worker exits when this closes, so it never outlives us
            ours.send_bytes(json.dumps(request).encode())
            yield process, ours
    finally:
        process.kill()
        process.wait()


def can_fork(device: str) -> bool:
    """CUDA does not survive a fork once an import has touched it, nor do macOS's frameworks."""
    return device == "cpu" and sys.platform == "linux"


def start_fork_server(cwd: Path) -> None:
    """Returns at once, so that the server's imports run beside the caller's."""
    with _as_for_a_worker(cwd):
        # Libraries read the environment as they are imported, and hydra.job.env_set may change it.
        if _server_environment != os.environ:
            stop_fork_server()
            _server_environment.update(os.environ)
        forkserver.set_forkserver_preload([f"{__package__}.preload"])
        forkserver.ensure_running()


def stop_fork_server() -> None:
    """multiprocessing has no call for this, but it replaces a server that it finds dead."""
    for child in psutil.Process().children() if _server_environment else ():
        with suppress(psutil.Error):
            if f"{__package__}.preload" in " ".join(child.cmdline()):
                child.kill()
                os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    _server_environment.clear()


@contextmanager
def _as_for_a_worker(cwd: Path) -> Iterator[None]:
    """multiprocessing takes no environment, folder or import path but those of this process."""
    environment, path = dict(os.environ), list(sys.path)
    os.environ.update(ENVIRONMENT | environment)
    for name in [name for name in environment if name.startswith(("MLFLOW_", "_MLFLOW_"))]:
        del os.environ[name]  # they may hold a password, and a worker never talks to the store
    if not sys.flags.safe_path and Path(path[0]).resolve() == cwd.resolve():
        del sys.path[0]
    try:
        with chdir(cwd):
            yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        sys.path[:] = path
