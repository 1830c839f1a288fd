"""Atomic writes, scratch folders, and sharing a big file without copying it."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.core.locks import posix_locks

SCRATCH_PREFIX = ".scratch-"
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


@contextmanager
def written_aside(path: Path, *, is_folder: bool = False, name: str = "") -> Iterator[Path]:
    """Yields a temporary path to write to, and renames it to `path` if the block succeeds."""
    aside = path.with_name(name or SCRATCH_PREFIX + path.name)
    _remove(aside)  # a killed writer may have left it
    try:
        if is_folder:
            aside.mkdir(parents=True)
        yield aside
        if is_folder:
            _remove(path)
        aside.replace(path)
    finally:
        _remove(aside)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent) as folder:
        yield Path(folder)


def remove_scratch(folder: Path) -> None:
    for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
        _remove(scratch)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def stamps(folder: Path) -> dict[str, list[int]]:
    """Returns each file's size and modification time, by which an edit is detected."""
    stats = {file: file.stat() for file in folder.rglob("*") if file.is_file()}
    return {
        file.relative_to(folder).as_posix(): [stat.st_size, stat.st_mtime_ns]
        for file, stat in stats.items()
    }
