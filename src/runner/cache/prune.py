"""What a cache holds, and removing from it beside running jobs."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.cache import MANIFEST
from runner.core import locks

# Nothing else is touched, in case the folder is not a cache.
ENTRY_NAME = re.compile(r"((.+)-[0-9a-f]{32})(\.partial)?")


@dataclass(frozen=True)
class Stored:
    folder: Path
    key: str
    kind: str
    size: int  # bytes
    linked: int  # of those, the ones that a job's folder also holds
    last_used: float  # 0 for one that is half-written


def contents(root: Path) -> list[Stored]:
    """Returns the cache's entries, the least recently used first."""
    found = []
    for folder in root.iterdir():
        if (name := ENTRY_NAME.fullmatch(folder.name)) and (folder / "files").is_dir():
            with suppress(FileNotFoundError):  # a writer has just renamed it
                stats = [file.stat() for file in folder.rglob("*") if file.is_file()]
                is_whole = not name[3] and (folder / MANIFEST).exists()
                used = (folder / MANIFEST).stat().st_mtime if is_whole else 0
                sizes = (sum(s.st_size for s in stats if s.st_nlink > links) for links in (0, 1))
                found.append(Stored(folder, name[1], name[2], next(sizes), next(sizes), used))
    return sorted(found, key=lambda entry: entry.last_used)


def prune(root: Path, *, keep_bytes: float, used_since: float) -> tuple[list[Stored], list[Stored]]:
    """Returns what it removed, and what it would have but for a running job."""
    entries, removed, in_use = contents(root), [], []
    total = sum(entry.size for entry in entries)
    for entry in entries:
        if total <= keep_bytes and entry.last_used > used_since:
            break
        try:
            with locks.held(root / f"{entry.key}.use", alone=True, on_wait=locks.give_up):
                # The manifest goes first, so that an interrupted removal leaves nothing to read.
                (entry.folder / MANIFEST).unlink(missing_ok=True)
                shutil.rmtree(entry.folder, ignore_errors=True)
        except BlockingIOError:
            in_use.append(entry)
        else:
            removed.append(entry)
            total -= entry.size
    return removed, in_use
