"""submitit hands each job its whole config in a pickle, with any secret as it was typed."""

import re
from contextlib import suppress
from pathlib import Path

from runner.core.redact import redact_file

PICKLE_NAME = re.compile(r"(.+_submitted|.+_result|[0-9a-f]{32})\.pkl")
TEXT_SUFFIXES = (".out", ".err", ".sh")


def make_private(folder: Path) -> None:
    """Keeps other users out while the jobs need their pickles. A folder that exists is left."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def remove_secrets(folder: Path, sweep: Path) -> None:
    """Touches only the files that name this sweep, since other sweeps may share the folder."""
    names_the_sweep = re.compile(re.escape(bytes(sweep)) + rb"(?![\w.-])").search
    for file in filter(Path.is_file, folder.rglob("*")):
        with suppress(OSError):
            if not folder.is_relative_to(sweep) and not names_the_sweep(file.read_bytes()):
                continue
            if PICKLE_NAME.fullmatch(file.name):
                file.unlink()
            elif file.suffix in TEXT_SUFFIXES:
                redact_file(file)
