"""Folders stored under content keys. Each is written aside and renamed, under a lock."""

import json
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from runner.core import digests, locks
from runner.core.files import filled_aside, remove, stamps

FORMAT = 2
MANIFEST = "entry.json"
RECENT = 10


@dataclass(frozen=True)
class Entry:
    folder: Path
    record: Any  # what the producer returned
    reused: bool


class Cache(ExitStack):
    """Until it is closed, pruning leaves the entries that it fetched alone."""

    def __init__(self, root: Path, on_wait: Callable[[str], None] = lambda text: None) -> None:
        super().__init__()
        self.root = root
        self._on_wait = on_wait
        self._made_here: set[str] = set()

    def has(self, key: str) -> bool:
        return _read_manifest(self.root / key) is not None

    def recent_records(self, kind: str) -> list[Any]:
        """Returns the records of the most recently used entries whose keys start with `kind`."""
        with suppress(OSError):  # another process may prune them meanwhile
            files = sorted(self.root.glob(f"{kind}-*/{MANIFEST}"), key=lambda f: f.stat().st_mtime)
            manifests = (_read_manifest(file.parent) for file in reversed(files[-RECENT:]))
            return [manifest["record"] for manifest in manifests if manifest]
        return []

    def fetch(self, key: str, produce: Callable[[Path], Any]) -> Entry:
        """Returns the entry for `key`. If it is absent or damaged, `produce` fills a new folder."""
        self.root.mkdir(parents=True, exist_ok=True)
        place = self.root / key
        self.enter_context(locks.held(self.root / f"{key}.use", alone=False))
        lock = FileLock(self.root / f"{key}.lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            self._on_wait("Waiting for another job that is computing the same thing.")
            lock.acquire()
        try:
            manifest = _read_manifest(place)
            if manifest is None:
                manifest = _write(place, produce)
                self._made_here.add(key)
            with suppress(OSError):  # another user's, in a shared folder
                (place / MANIFEST).touch()  # pruning goes by when an entry was last used
        finally:
            lock.release()
        return Entry(place / "files", manifest["record"], reused=key not in self._made_here)


def _write(place: Path, produce: Callable[[Path], Any]) -> dict[str, Any]:
    remove(place)  # a damaged entry
    with filled_aside(place, name=f"{place.name}.partial") as aside:
        (aside / "files").mkdir()
        record = produce(aside / "files")
        manifest = {"format": FORMAT, "files": stamps(aside / "files"), "record": record}
        (aside / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
    return manifest


def _read_manifest(place: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((place / MANIFEST).read_text(encoding="utf-8"))
        whole = manifest["format"] == FORMAT and manifest["files"] == stamps(place / "files")
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return manifest if whole else None


def cache_key(name: str, *shaped_by: Any) -> str:
    return f"{name}-{digests.of_values(digests.library_versions(), *shaped_by)[:32]}"
