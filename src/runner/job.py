"""The one context object that stages get."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner import digests
from runner.cache import Cache
from runner.config import Config
from runner.events import Reporter
from runner.plan import Plan
from runner.plugins import Backend, Task
from runner.result import Metrics

if TYPE_CHECKING:
    from runner.measure.parity import Gap
    from runner.models.checkpoint import Checkpoint


@dataclass
class Job:
    plan: Plan
    folder: Path
    backend: Backend
    cache: Cache
    reporter: Reporter
    # By the name of each stage that has run.
    outputs: dict[str, Path] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    metrics: Metrics = field(default_factory=dict)
    export_gaps: list[Gap] = field(default_factory=list)  # one for each link from torch to the IR
    # Set by the data stage.
    checkpoint: Checkpoint = field(init=False)
    task: Task = field(init=False)
    # The same two, unless another model is trained and delivered in the baseline's place.
    baseline_checkpoint: Checkpoint = field(init=False)
    baseline_task: Task = field(init=False)

    @property
    def config(self) -> Config:
        return self.plan.config

    def latest(self, *stages: str) -> str:
        """The last of these stages that has run."""
        return [name for name in stages if name in self.outputs][-1]

    def stored(self, name: str, settings: Mapping[str, Any], write: Callable[[Path], None]) -> Path:
        """A cached folder for a part of a stage's work that other jobs can share."""
        entry = self.cache.fetch(cache_key(name, settings), write)
        if entry.reused:
            self.reporter.send({"kind": "reused", "name": name})
        return entry.folder


def cache_key(name: str, *shaped_by: Any) -> str:
    return f"{name}-{digests.of_values(digests.library_versions(), *shaped_by)[:32]}"
