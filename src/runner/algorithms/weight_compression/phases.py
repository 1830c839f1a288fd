"""Times the phases of `nncf.compress_weights`, and shows their progress."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from runner.core.events import Reporter
from runner.networks.nncf_internals import watched_steps

# By a word in NNCF's description. The first that matches counts.
PHASES = {
    "Statistics": "statistics",
    "Mixed-Precision": "mixed_precision",
    "AWQ": "awq",
    "GPTQ": "gptq",
    "Scale Estimation": "scale_estimation",
    "Weight Compression": "applying",
}


class Phases:
    def __init__(self, reporter: Reporter) -> None:
        self.seconds = defaultdict[str, float](float)
        self._reporter = reporter
        self._running: list[str] = []
        self._since = 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        with watched_steps(self._watch, self.within):
            yield
        self._reporter.metrics({f"time/{name}": spent for name, spent in self.seconds.items()})

    @contextmanager
    def within(self, name: str) -> Iterator[None]:
        """A phase inside another stops that one's clock, so no second counts twice."""
        self._charge()
        self._running.append(name)
        try:
            yield
        finally:
            self._charge()
            self._running.pop()

    def _charge(self) -> None:
        now = time.perf_counter()
        if self._running:
            self.seconds[self._running[-1]] += now - self._since
        self._since = now

    def _watch(self, description: str, items: Iterable[Any], total: int | None) -> Iterator[Any]:
        name = next((name for word, name in PHASES.items() if word in description), None)
        if name is None:
            yield from items
            return
        with self.within(name):
            for done, item in enumerate(items):
                if name != "statistics":  # the calibration rows have a bar of their own
                    self._reporter.progress(description, done, total)
                yield item
