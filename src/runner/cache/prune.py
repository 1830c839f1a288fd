"""What a cache holds, and removing from it beside running jobs."""

import json
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.cache import MANIFEST
from runner.core import locks
from runner.core.files import stamps

ENTRY_NAME = re.compile(r"((.+)-[0-9a-f]{32})(\.partial)?")


@dataclass(frozen=True)
class Stored:
    folder: Path
    key: str
    kind: str
    size: int  # bytes
    last_used: float  # 0 for one that is half-written


def contents(root: Path) -> list[Stored]:
    """Returns the cache's entries, the least recently used first."""
    found = []
    for folder in root.iterdir():
        name = ENTRY_NAME.fullmatch(folder.name)
        with suppress(FileNotFoundError):  # a writer has just renamed it
            if name and _is_an_entry(folder, name[1]):
                size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
                is_whole = not name[3] and (folder / MANIFEST).exists()
                used = (folder / MANIFEST).stat().st_mtime if is_whole else 0
                found.append(Stored(folder, name[1], name[2], size, used))
    return sorted(found, key=lambda entry: entry.last_used)


def _is_an_entry(folder: Path, key: str) -> bool:
    """Whether a job wrote this folder and all that is in it. A name alone does not show that."""
    if folder.is_symlink() or not (folder / "files").is_dir():
        return False
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        listed = {MANIFEST, *(f"files/{name}" for name in manifest["files"])}
        return "record" in manifest and listed >= stamps(folder).keys()
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return folder.with_name(f"{key}.use").exists()  # a writer makes this lock first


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
