"""Locks that many processes can hold at once, which filelock has none of. A death frees them."""

import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.core.errors import UserError


def posix_locks() -> Any:
    """Returns the `fcntl` module. Raises UserError on a system that has none."""
    with suppress(ImportError):
        if sys.platform != "win32":
            import fcntl

            return fcntl
    raise UserError(
        "runner supports Linux and macOS, since it needs their file locks (fcntl). On Windows, "
        "run it in WSL 2 or a Linux container. The models that it delivers run on Windows too."
    )


@contextmanager
def held(file: Path, *, alone: bool, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """`on_wait` is called if it is taken, and may raise to give up."""
    fcntl = posix_locks()
    mode = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
    with file.open("a+") as stream:
        try:
            fcntl.flock(stream, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(stream, mode)
        yield


def is_held(file: Path) -> bool:
    """Whether a process holds it alone. It is not created."""
    fcntl = posix_locks()
    try:
        with file.open() as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False


def give_up() -> None:
    """An `on_wait` for a lock that is not worth waiting for."""
    raise BlockingIOError


@dataclass(frozen=True)
class TimingLock:
    """Lets a sweep's jobs on one machine compute together, but time their models alone."""

    sweep: Path | None  # None: the job has the machine to itself

    @contextmanager
    def take(self, *, alone: bool, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        with ExitStack() as stack:
            if self.sweep:
                host = socket.gethostname()
                queue, cores = (self.sweep / f".{name}-{host}.lock" for name in ("queue", "cores"))
                # A job that waits to run alone holds the queue, so the others cannot starve it.
                with held(queue, alone=True):
                    stack.enter_context(held(cores, alone=alone, on_wait=on_wait))
            yield
