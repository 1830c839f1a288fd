"""How an algorithm takes part in the training loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from runner.config import TrainConfig
from runner.events import Reporter
from runner.plugins import Example, Task
from runner.result import Metrics

Stored = Callable[[str, Mapping[str, Any], Callable[[Path], None]], Path]


@dataclass
class Training:
    """The one context object that hooks get."""

    network: Any
    task: Task
    settings: TrainConfig
    device: torch.device
    bf16: bool
    seed: int
    reporter: Reporter
    examples: list[Example]
    # stored(name, settings, write) gives a folder that `write` filled, now or in an earlier job.
    # The starting network is accounted for: `settings` holds all else that shapes the content.
    stored: Stored
    needs_hidden_states: bool = False
    # Set between `prepare` and `start`.
    optimizer: torch.optim.Optimizer = field(init=False)
    steps_per_epoch: int = field(init=False)
    total_steps: int = field(init=False)

    def inputs(self, rows: Sequence[int]) -> dict[str, torch.Tensor]:
        batch = self.task.collate([self.examples[row] for row in rows])
        return {name: torch.from_numpy(array).to(self.device) for name, array in batch.items()}

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


@dataclass
class Step:
    number: int  # from 0
    rows: list[int]  # indices into `Training.examples`
    inputs: dict[str, torch.Tensor]
    outputs: Any
    loss: torch.Tensor  # the task's, until a hook replaces it
    compression_loss: torch.Tensor  # hooks add their penalties here, and the loop adds it to `loss`
    logged: dict[str, float] = field(default_factory=dict)


class Hooks:
    """Called in this order. Each is called on every algorithm before the next one is."""

    def prepare(self, training: Training) -> None:
        """The network is still the baseline, and examples can still be added."""

    def start(self, training: Training) -> None:
        """The optimizer and the number of steps are known."""

    def after_forward(self, training: Training, step: Step) -> None:
        """Changes the loss."""

    def after_backward(self, training: Training, step: Step) -> None:
        """Reads the clipped gradients."""

    def after_step(self, training: Training, step: Step) -> None:
        """Changes the network."""

    def finish(self, training: Training) -> Metrics:
        return {}
