"""Puts a cached file into a job's folder, without a second copy of a big one."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from runner.core.locks import posix_locks

BIG_BYTES = 4_000_000
FICLONE = 0x40049409  # Linux's request for a copy-on-write clone


def link_or_copy(source: str | Path, target: str | Path) -> None:
    source, target = Path(source), Path(target)
    target.unlink(missing_ok=True)
    if source.stat().st_size >= BIG_BYTES:
        with suppress(OSError), source.open("rb") as original, target.open("wb") as clone:
            posix_locks().ioctl(clone, FICLONE, original.fileno())
            return
        target.unlink(missing_ok=True)
        with suppress(OSError):
            os.link(source, target)
            # Writing to it would change every job that shares it.
            target.chmod(target.stat().st_mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
            return
        target.unlink(missing_ok=True)
    shutil.copyfile(source, target)
