"""How an algorithm takes part in the training loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from runner.config import TrainConfig
from runner.core.events import Reporter
from runner.core.result import Metrics
from runner.data.batching import unpadded_batches
from runner.data.sampling import sample
from runner.data.streaming import Stream
from runner.measure.latency_table import Latencies
from runner.models import quantizers
from runner.models.networks import to_device
from runner.plugins import Example, Inputs, Task

Stored = Callable[[str, Mapping[str, Any], Callable[[Path], None]], Path]


@dataclass(frozen=True)
class Source:
    """A network that training can load, with the task that prepares rows for it."""

    key: str  # of its content
    task: Task
    load: Callable[[], Any]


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
    # `settings` holds all that shapes the content, but for the device and the precision.
    stored: Stored
    baseline: Source = field(init=False)  # not set during the fine-tune that makes it
    calibration: Callable[[], Sequence[Inputs]] = list  # empty unless one `needs_calibration`
    latencies: Latencies | None = None  # None unless one `needs_latencies`
    takes_steps: bool = True
    checkpoint_folder: Path | None = None
    # Hooks may change these.
    needs_hidden_states: bool = False
    freezes_batch_norm: bool = False  # its statistics stay, and its scales and shifts train
    min_epochs: int = 1  # a floor for epochs=auto, if raised in `prepare`
    max_epochs: int = 10  # its ceiling, if lowered in `prepare`. The floor wins over it
    settled_step: int = 0  # the first step at which the network is ready for quantizers
    extras: dict[str, torch.nn.Parameter] = field(default_factory=dict)  # trained, not delivered
    # Set between `prepare` and `start`.
    optimizer: torch.optim.Optimizer = field(init=False)
    steps_per_epoch: int = field(init=False)
    total_steps: int = field(init=False)  # a hook that lowers it ends the run early
    warmup_steps: int = field(init=False)  # over which the learning rate rises
    decay_step: int = field(init=False)  # from which it falls, to zero at `total_steps`
    first_step: int = field(init=False)  # above 0 in a resumed run

    def inputs(self, rows: Sequence[int]) -> dict[str, torch.Tensor]:
        return to_device(self.task.collate([self.examples[row] for row in rows]), self.device)

    def sampled_batches(self, count: int, seed: int) -> Stream:
        """So many of the training rows, without padding."""
        rows = sample(range(len(self.examples)), count, seed)
        lengths = [self.examples[row].length for row in rows]
        batches = unpadded_batches(lengths, self.settings.batch_size)
        return Stream(lambda batch: self.inputs([rows[place] for place in batch]), batches)

    def parameters(self) -> dict[str, torch.nn.Parameter]:
        """All that is trained, by name."""
        named = dict(self.network.named_parameters()) | self.extras
        return {name: parameter for name, parameter in named.items() if parameter.requires_grad}

    def refresh_optimizer(self) -> None:
        """For when parameters have come or gone. Those that stay keep their state."""
        decayed, others = list[torch.Tensor](), list[torch.Tensor]()
        for name, parameter in self.parameters().items():
            is_weight = parameter.ndim > 1 and name not in self.extras and not quantizers.owns(name)
            (decayed if is_weight else others).append(parameter)
        groups = [
            {"params": decayed, "weight_decay": self.settings.weight_decay},
            {"params": others, "weight_decay": 0.0},
        ]
        state = self.optimizer.state if hasattr(self, "optimizer") else {}
        self.optimizer = torch.optim.AdamW(groups, lr=self.settings.learning_rate, fused=True)
        self.optimizer.state.update({p: state[p] for p in decayed + others if p in state})

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


@dataclass
class Step:
    """One batch. Where gradients accumulate, the hooks after the backward pass get the last."""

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
        """The network is still untouched, and examples can still be added."""

    def start(self, training: Training) -> None:
        """The optimizer and the number of steps are known."""

    def before_step(self, training: Training, number: int) -> None:
        """Readies the network for this step."""

    def after_forward(self, training: Training, step: Step) -> None:
        """Changes the loss. Called for each batch of the step."""

    def after_backward(self, training: Training, step: Step) -> None:
        """Reads the clipped gradients."""

    def after_step(self, training: Training, step: Step) -> None:
        """Changes the network."""

    def finish(self, training: Training) -> Metrics:
        return {}

    def state(self) -> Mapping[str, torch.Tensor]:
        """What a checkpoint must hold besides the network and `Training.extras`."""
        return {}

    def restore(self, state: Mapping[str, torch.Tensor]) -> None:
        """In a resumed run, after `start`. The network is by now the checkpoint's."""
