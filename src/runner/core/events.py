"""How a running job tells its supervisor what is happening."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

Event = dict[str, Any]
T = TypeVar("T")
DO_NOT_SHIP = "Do not ship"  # in a warning, these words fail any gate and rule out a winner


class Reporter:
    """Turns calls into JSON events, so that stages know neither the console nor MLflow."""

    def __init__(self, send: Callable[[Event], None]) -> None:
        self.send = send
        self.reasons_not_to_ship: list[str] = []

    def note(self, text: str) -> None:
        self.send({"kind": "note", "text": text})

    def warn(self, text: str) -> None:
        """Shown at once and in the summary, and kept in result.json."""
        if DO_NOT_SHIP in text:
            self.reasons_not_to_ship.append(text)
        self.send({"kind": "warning", "text": text})

    def metrics(self, values: Mapping[str, int | float]) -> None:
        self.send({"kind": "metrics", "values": dict(values)})

    def step(self, step: int, values: Mapping[str, float]) -> None:
        self.send({"kind": "step", "step": step, "values": dict(values)})

    def environment(self, **values: Any) -> None:
        self.send({"kind": "environment", "values": values})

    def progress(self, label: str, done: float, total: float | None) -> None:
        self.send({"kind": "progress", "label": label, "done": done, "total": total})

    def track(self, label: str, items: Collection[T]) -> Iterator[T]:
        for done, item in enumerate(items):
            self.progress(label, done, len(items))
            yield item
        self.progress(label, len(items), len(items))

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Reports the block's duration as `time/NAME`."""
        start = time.perf_counter()
        yield
        self.metrics({f"time/{name}": time.perf_counter() - start})
