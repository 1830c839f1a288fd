"""Runs a sweep's command for a Python program. Hydra sweeps only from a command line."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from runner.core.errors import RunnerError, UserError
from runner.records.sweep import Sweep

POINTER_VARIABLE = "RUNNER_SWEEP_POINTER"  # names a file that gets the sweep's folder
REFUSAL = "Error: "


def tell_the_caller(folder: Path) -> None:
    """Runs in the command's process, once it knows which sweep it makes or resumes."""
    if pointer := os.environ.pop(POINTER_VARIABLE, None):
        Path(pointer).write_bytes(os.fsencode(folder))


def run_sweep(overrides: Sequence[str]) -> Sweep:
    """Returns the sweep however it ended. Raises UserError if it never started."""
    with tempfile.TemporaryDirectory() as scratch:
        pointer, errors = Path(scratch, "folder"), Path(scratch, "errors")
        settings = {POINTER_VARIABLE: str(pointer), "PYTHONIOENCODING": "utf-8"}
        with (
            errors.open("wb") as error_stream,
            subprocess.Popen(
                [sys.executable, "-u", "-m", "runner", "-m", *overrides],
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=error_stream,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,  # so that one Ctrl-C reaches it once
            ) as command,
        ):
            _relay(command)
        message = errors.read_text("utf-8", "replace").strip()
        if pointer.exists():
            print(message, end="\n" if message else "", file=sys.stderr)
            return Sweep.load(os.fsdecode(pointer.read_bytes()))
    if REFUSAL in message and "Traceback" not in message:
        raise UserError(message.partition(REFUSAL)[2])
    raise RunnerError(f"The search did not start, and exited {command.returncode}. {message}")


def _relay(command: "subprocess.Popen[str]") -> None:
    """Prints the command's output here, where a notebook shows it, and passes Ctrl-C on."""
    try:
        for line in command.stdout or ():
            print(line, end="", flush=True)
    except KeyboardInterrupt:
        command.terminate()
        _relay(command)
        raise
