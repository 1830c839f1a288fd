"""How a running job tells its supervisor what is happening."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from runner.records.facts import Facts

Event = dict[str, Any]
T = TypeVar("T")
USELESS_MODEL, USELESS_BASELINE = "useless_model", "useless_baseline"
# A warning with one of these codes fails any gate that is set, and rules out a search's winner.
NOT_TO_SHIP = {USELESS_MODEL, "class_ruined", "scores_rescaled", "vectors_moved"}
NOT_TO_SHIP |= {"transcripts_loop", "text_on_silence"}


class Reporter:
    """Turns calls into JSON events, so that stages know neither the console nor MLflow."""

    def __init__(self, send: Callable[[Event], None]) -> None:
        self.send = send
        self.reasons_not_to_ship: list[str] = []
        self.reasons_to_fail: list[str] = []  # even with no gate set
        self._baseline_is_useless = False

    def note(self, text: str) -> None:
        self.send({"kind": "note", "text": text})

    def warn(self, text: str, code: str | None = None) -> None:
        """Shows a warning at once and in the summary, and keeps it in result.json with its code."""
        code = code or code_of_text(text)
        self._baseline_is_useless |= code == USELESS_BASELINE
        if code in NOT_TO_SHIP:
            self.reasons_not_to_ship.append(text)
        if code == USELESS_MODEL and not self._baseline_is_useless:
            self.reasons_to_fail.append(text)
        self.send({"kind": "warning", "text": text, "code": code})

    def metrics(self, values: Mapping[str, int | float]) -> None:
        self.send({"kind": "metrics", "values": dict(values)})

    def step(self, step: int, values: Mapping[str, float]) -> None:
        self.send({"kind": "step", "step": step, "values": dict(values)})

    def facts(self, facts: "Facts") -> None:
        """Adds to what result.json keeps under `environment`."""
        self.send({"kind": "facts", "values": facts.stated()})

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


def code_of_text(text: str) -> str:
    """Returns the code for a warning that has none: one from a plugin or an older result.json."""
    signs = {
        "Do not ship": USELESS_MODEL,
        "^The baseline .*(chance|one class)": USELESS_BASELINE,
        "^MLflow may have missed": "tracking_incomplete",
    }
    return next((code for sign, code in signs.items() if re.search(sign, text)), "other")
