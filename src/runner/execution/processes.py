"""Starts a job's process: a new interpreter or, in a sweep, a fork of one that is ready."""

import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol

ENVIRONMENT = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "PYTHONFAULTHANDLER": "1",
    "PYTHONUNBUFFERED": "1",
}
NUMBER = struct.Struct("i")  # the fork server's answers: a worker's id, and then its exit status


class Process(Protocol):
    pid: int

    def kill(self) -> None: ...
    def wait(self) -> int: ...


@contextmanager
def start_worker(
    request: str, log: Path, cwd: Path, *, forked: bool
) -> Iterator[tuple[Process, IO[str]]]:
    """Gives the process and its events, and ends it on the way out."""
    (its_input, requests), (events, its_output) = os.pipe(), os.pipe()
    with (
        os.fdopen(requests, "w", encoding="utf-8") as sent,
        os.fdopen(events, encoding="utf-8") as received,
    ):
        with (
            os.fdopen(its_input) as stdin,
            os.fdopen(its_output, "w") as stdout,
            log.open("w") as stderr,
        ):
            streams = [stream.fileno() for stream in (stdin, stdout, stderr)]
            worker = (
                _fork(streams, cwd) if forked else _python("runner.execution.worker", streams, cwd)
            )
        try:
            # The pipe stays open: the worker exits when it closes, so it never outlives us.
            print(request, file=sent, flush=True)
            yield worker, received
        finally:
            worker.kill()
            worker.wait()


def can_fork(device: str) -> bool:
    """CUDA does not survive a fork once an import has touched it, nor do macOS's frameworks."""
    return device == "cpu" and sys.platform == "linux"


def start_fork_server(cwd: Path) -> None:
    """Early, so that its imports run beside the caller's."""
    _server_for(cwd)


class _ForkServer:
    def __init__(self, cwd: Path) -> None:
        self.channel, theirs = socket.socketpair()
        self.surroundings = (cwd, _environment())
        with theirs:
            streams = [theirs.fileno(), subprocess.DEVNULL, subprocess.DEVNULL]
            self.process = _python("runner.execution.fork_server", streams, cwd)

    def answer(self) -> int | None:
        """None if it has died."""
        with suppress(OSError, struct.error):
            return int(NUMBER.unpack(self.channel.recv(NUMBER.size, socket.MSG_WAITALL))[0])
        return None

    def stop(self) -> None:
        self.channel.close()
        self.process.kill()
        self.process.wait()


class _Fork:
    def __init__(self, server: _ForkServer, pid: int) -> None:
        self._server, self.pid = server, pid
        self._status: int | None = None

    def kill(self) -> None:
        if self._status is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        if self._status is None:
            answer = self._server.answer()
            self._status = -signal.SIGKILL if answer is None else answer
        return self._status


_servers: list[_ForkServer] = []  # at most one


def stop_fork_server() -> None:
    while _servers:
        _servers.pop().stop()


def _server_for(cwd: Path) -> _ForkServer:
    # Libraries read the environment as they are imported, and hydra.job.env_set may change it.
    if not any(
        one.surroundings == (cwd, _environment()) and one.process.poll() is None for one in _servers
    ):
        stop_fork_server()
        _servers.append(_ForkServer(cwd))
    return _servers[0]


def _fork(streams: list[int], cwd: Path) -> Process:
    server, pid = _server_for(cwd), None
    try:
        with suppress(OSError):
            socket.send_fds(server.channel, [b"\n"], streams)
            pid = server.answer()
    finally:
        if pid is None:
            stop_fork_server()
    return _python("runner.execution.worker", streams, cwd) if pid is None else _Fork(server, pid)


def _python(module: str, streams: list[int], cwd: Path) -> subprocess.Popen[bytes]:
    stdin, stdout, stderr = streams
    # -P: a user's own datasets.py or runner.py must not shadow ours.
    command = [sys.executable, "-P", "-m", module]
    return subprocess.Popen(
        command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=cwd, env=_environment()
    )


def _environment() -> dict[str, str]:
    """Without MLflow's variables, which hold its password: a worker never talks to the store."""
    ours = {
        name: text
        for name, text in os.environ.items()
        if not name.startswith(("MLFLOW_", "_MLFLOW_"))
    }
    return ENVIRONMENT | ours
