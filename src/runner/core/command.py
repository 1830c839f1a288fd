"""How each command starts, and how its errors become a message and an exit status."""

import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runner.core.errors import RunnerError
from runner.core.redact import redact
from runner.core.terminal import printable

REPEAT_SECONDS = 0.05


@contextmanager
def as_a_command(advice: str) -> Iterator[None]:
    """`advice` follows an error of the operating system."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # torch warns of how torchao registers its types, which no user can change.
    logging.getLogger("torch.utils._pytree").addFilter(
        lambda record: record.levelno >= logging.ERROR
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _repeat_a_lost_interrupt
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may not fit the locale
    try:
        yield
    except RunnerError as error:
        sys.exit(printable(f"Error: {redact(str(error))}"))
    except OSError as error:
        sys.exit(printable(f"Error: {error}. {advice}"))
    except KeyboardInterrupt:
        sys.exit(130)


def _repeat_a_lost_interrupt(lost: Any) -> None:
    """Python ignores a Ctrl-C that arrives in a destructor or a callback, and would carry on."""
    if issubclass(lost.exc_type, KeyboardInterrupt):
        again = (threading.main_thread().ident, signal.SIGTERM)
        threading.Timer(REPEAT_SECONDS, signal.pthread_kill, again).start()
    else:
        sys.__unraisablehook__(lost)


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Lets a block end before Ctrl-C or SIGTERM interrupts the program."""
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    deferred = [one for one in numbers if signal.getsignal(one) is signal.default_int_handler]
    for number in deferred:
        signal.signal(number, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for number in deferred:
            signal.signal(number, signal.default_int_handler)
        if received:
            raise KeyboardInterrupt
