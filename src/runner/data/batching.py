"""Batches of rows of like length, made on other threads just before they are needed."""

import itertools
import random
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from runner.core import devices
from runner.core.events import Reporter
from runner.core.memory import release_freed_memory
from runner.plugins import Example, Inputs, Outputs

if TYPE_CHECKING:
    from runner.runtime.predictor import Predictor

T = TypeVar("T")

# Rows are sorted within pools of this many batches. Larger pools pad less and shuffle less.
BATCHES_IN_A_POOL = 50
PADDING_LOGIT = -1e4
MAX_WORKERS = 8
ITEMS_BETWEEN_RELEASES, SECONDS_BETWEEN_RELEASES = 8, 0.25  # both must have passed


class Stream(Sequence[Any]):
    """Gives `make(item)` for each item, and holds only the results that are about to be used."""

    def __init__(
        self,
        make: Callable[[Any], Any],
        items: Sequence[Any],
        progress: tuple[Reporter, str] | None = None,
        *,
        in_threads: bool = True,
    ) -> None:
        self._make, self._items, self._progress = make, items, progress
        self._in_threads = in_threads

    def then(self, change: Callable[[Any], Any]) -> "Stream":
        def make(item: Any) -> Any:
            return change(self._make(item))

        return Stream(make, self._items, self._progress, in_threads=self._in_threads)

    def tracked(self, reporter: Reporter, label: str) -> "Stream":
        """Returns the same stream, with a progress bar for each pass."""
        return Stream(self._make, self._items, (reporter, label), in_threads=self._in_threads)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Stream(
                self._make, self._items[index], self._progress, in_threads=self._in_threads
            )
        return self._make(self._items[index])

    def __iter__(self) -> Iterator[Any]:
        is_threaded = self._in_threads and len(self._items) > 1
        results = self._ahead() if is_threaded else map(self._make, _releasing_memory(self._items))
        if self._progress is None:
            return results
        reporter, label = self._progress
        steps = reporter.track(label, self._items)
        return (result for _, result in zip(steps, results, strict=True))

    def _ahead(self) -> Iterator[Any]:
        # Threads will do: decoders, torch and the runtimes all release the GIL.
        workers = min(devices.usable_cores(), MAX_WORKERS)
        with ThreadPoolExecutor(workers) as pool:
            pending: deque[Future[Any]] = deque()
            for item in _releasing_memory(self._items):
                pending.append(pool.submit(self._make, item))
                if len(pending) > workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


def _releasing_memory(items: Iterable[T]) -> Iterator[T]:
    """Small long-lived arrays fragment the heap, so freed memory is returned now and then."""
    released = time.monotonic()
    for number, item in enumerate(items, 1):
        is_due = time.monotonic() - released > SECONDS_BETWEEN_RELEASES
        if is_due and number % ITEMS_BETWEEN_RELEASES == 0:
            release_freed_memory()
            released = time.monotonic()
        yield item


class Batches(Stream):
    """Rows in batches. Unless a server groups them, each has one length, and no row is padded."""

    def __init__(
        self, predictor: "Predictor", examples: Sequence[Example], batch_size: int
    ) -> None:
        self._predictor, self._examples = predictor, examples
        lengths = [example.length for example in examples]
        if predictor.group_rows:
            self._rows = predictor.group_rows(lengths)
        else:
            self._rows = _of_one_length(lengths, batch_size, predictor.least_batch_tokens)
        super().__init__(
            lambda rows: predictor.collate([examples[row] for row in rows]),
            self._rows,
            in_threads=predictor.length_unit != "tokens",  # padding lists would hold the GIL
        )

    def by_row(self) -> "Batches":
        return Batches(self._predictor, self._examples, 1)

    def in_order(self, outputs: Iterable[np.ndarray]) -> np.ndarray:
        return join_batches(self._rows, outputs)

    def run(
        self, model: Callable[[Inputs], Outputs], progress: tuple[Reporter, str] | None = None
    ) -> np.ndarray:
        """Returns the logits of all the rows, from a function that gives one batch's outputs."""
        stream = self.tracked(*progress) if progress else self
        return self.in_order(self._predictor.read_outputs(model(batch), batch) for batch in stream)


def _of_one_length(lengths: Sequence[int], batch_size: int, least_tokens: int) -> list[list[int]]:
    by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
    batches = []
    for length, rows in itertools.groupby(by_length, lengths.__getitem__):
        batches += chunks(list(rows), max(batch_size, least_tokens // max(length, 1)))
    return batches


def join_batches(rows: Sequence[Sequence[int]], outputs: Iterable[np.ndarray]) -> np.ndarray:
    """Joins batches' outputs in the rows' order. Outputs for each token are padded at the end."""
    batches = list(outputs)
    shape = max(batch.shape[1:] for batch in batches)
    joined = np.full((sum(map(len, rows)), *shape), PADDING_LOGIT, batches[0].dtype)
    for places, batch in zip(rows, batches, strict=True):
        index: Any = (places, *map(slice, batch.shape[1:]))
        joined[index] = batch
    return joined


def shuffled_batches(
    lengths: Sequence[int], batch_size: int, generator: random.Random
) -> list[list[int]]:
    rows = generator.sample(range(len(lengths)), len(lengths))
    batches = []
    for pool in chunks(rows, batch_size * BATCHES_IN_A_POOL):
        batches += chunks(sorted(pool, key=lengths.__getitem__), batch_size)
    generator.shuffle(batches)
    return batches


def chunks(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]
