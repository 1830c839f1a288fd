"""Batches that are made when they are needed, a few ahead of whoever uses them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from runner.core import hardware
from runner.core.events import Reporter
from runner.core.memory import release_freed_memory

MAX_WORKERS = 8
ITEMS_BETWEEN_RELEASES = 8


class Stream(Sequence[Any]):
    """`make(item)` for each item. A pass holds only the results that are about to be used."""

    def __init__(
        self,
        make: Callable[[Any], Any],
        items: Sequence[Any],
        progress: tuple[Reporter, str] | None = None,
    ) -> None:
        self._make, self._items, self._progress = make, items, progress

    def then(self, change: Callable[[Any], Any]) -> "Stream":
        return Stream(lambda item: change(self._make(item)), self._items, self._progress)

    def tracked(self, reporter: Reporter, label: str) -> "Stream":
        """With a progress bar for each pass."""
        return Stream(self._make, self._items, (reporter, label))

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Stream(self._make, self._items[index], self._progress)
        return self._make(self._items[index])

    def __iter__(self) -> Iterator[Any]:
        if self._progress is None:
            return self._ahead()
        reporter, label = self._progress
        steps = reporter.track(label, self._items)
        return (result for _, result in zip(steps, self._ahead(), strict=True))

    def _ahead(self) -> Iterator[Any]:
        # Threads will do: decoders, torch and the runtimes all release the GIL.
        workers = min(hardware.usable_cores(), MAX_WORKERS)
        with ThreadPoolExecutor(workers) as pool:
            pending: deque[Future[Any]] = deque()
            for number, item in enumerate(self._items, 1):
                # Statistics that stay between big tensors that go would pin gigabytes.
                if number % ITEMS_BETWEEN_RELEASES == 0:
                    release_freed_memory()
                pending.append(pool.submit(self._make, item))
                if len(pending) > workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
