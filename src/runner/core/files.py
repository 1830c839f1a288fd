"""Atomic writes, scratch folders, and copying a big file cheaply."""

import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.core.locks import posix_locks

SCRATCH_PREFIX = ".scratch-"
FICLONE = 0x40049409  # Linux's request for a copy-on-write clone


def clone_or_copy(source: str | Path, target: str | Path) -> None:
    """The target is never a link, so writing into it changes nothing else."""
    source, target = Path(source), Path(target)
    target.unlink(missing_ok=True)
    with suppress(OSError), source.open("rb") as original, target.open("wb") as clone:
        posix_locks().ioctl(clone, FICLONE, original.fileno())
        return
    shutil.copyfile(source, target)


@contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Yields a new file to write to, which replaces `path` if the block succeeds.

    The file keeps the permissions of the one that it replaces, and a link to that one stays a link.
    """
    path = path.resolve()
    aside = path.with_name(f".{secrets.token_hex(8)}.partial")  # two writers must not share it
    aside.touch(exist_ok=False)
    try:
        if path.exists():
            with suppress(PermissionError):  # we are not in that group
                shutil.chown(aside, group=path.stat().st_gid)
            aside.chmod(path.stat().st_mode | stat.S_IWUSR)
        yield aside
        if path.exists():
            shutil.copymode(path, aside)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


@contextmanager
def filled_aside(folder: Path, name: str = "") -> Iterator[Path]:
    """Yields a new folder to fill, which is renamed to `folder` if the block succeeds.

    It never replaces a folder that has files.
    """
    aside = folder.with_name(name or SCRATCH_PREFIX + folder.name)
    remove(aside)  # a killed writer may have left it
    try:
        aside.mkdir(parents=True)
        yield aside
        aside.replace(folder)
    finally:
        remove(aside)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent) as folder:
        yield Path(folder)


def remove_scratch(folder: Path) -> None:
    for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
        remove(scratch)


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def stamps(folder: Path) -> dict[str, list[int]]:
    """Returns each file's size and modification time, by which an edit is detected."""
    statuses = {file: file.stat() for file in folder.rglob("*") if file.is_file()}
    return {
        file.relative_to(folder).as_posix(): [status.st_size, status.st_mtime_ns]
        for file, status in statuses.items()
    }


def short_name(name: str) -> str:
    """A hub id stays whole. Of a path, only the end means anything on another machine."""
    return Path(name).name if Path(name).is_absolute() else name
