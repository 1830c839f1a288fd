"""How an algorithm takes part in the training loop."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner.config import TrainConfig
from runner.core.events import Reporter
from runner.data.batching import Batches, Stream
from runner.data.sampling import sample
from runner.measure.latency_table import Latencies
from runner.networks import quantizers
from runner.networks.calling import network_outputs, to_device
from runner.plugins import Example, Inputs, Task, TaskModel
from runner.records.result import Metrics
from runner.runtime.predictor import Predictor

Stored = Callable[[str, Mapping[str, Any], Callable[[Path], None]], Path]


@dataclass(frozen=True)
class Source:
    """A network that training can load, with the task's rows as it takes them."""

    key: str  # of its content
    task_model: TaskModel
    load: Callable[[], Any]


@dataclass
class Training:
    """The one context object that hooks get."""

    network: Any
    task_model: TaskModel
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
    set_aside: frozenset[int] = frozenset()  # the training rows that `examples` leaves out
    takes_steps: bool = True
    has_student: bool = False  # the network is not the baseline's
    max_steps: int | None = None
    go_on: Callable[[], None] | None = None  # makes the network an earlier job's, after `prepare`
    checkpoint_folder: Path | None = None
    # Hooks may change these.
    needs_hidden_states: bool = False
    freezes_batch_norm: bool = False  # its statistics stay, and its scales and shifts train
    min_epochs: int = 1  # a floor for epochs=auto, if raised in `prepare`
    max_epochs: int = 10  # its ceiling, if lowered in `prepare`. The floor wins over it
    pruning_from_step: int = 0  # the first step at which the network is worth ranking units in
    quantizers_from_step: int = 0  # the first step at which the network is ready for them
    extras: dict[str, torch.nn.Parameter] = field(default_factory=dict)  # trained, not delivered
    # Set between `prepare` and `start`.
    optimizer: torch.optim.Optimizer = field(init=False)
    steps_per_epoch: int = field(init=False)
    total_steps: int = field(init=False)  # a hook that lowers it ends the run early
    warmup_steps: int = field(init=False)  # over which the learning rate rises
    decay_step: int = field(init=False)  # from which it falls, to zero at `total_steps`
    first_step: int = field(init=False)  # above 0 in a resumed run

    @property
    def task(self) -> Task:
        return self.task_model.task

    @property
    def predictor(self) -> Predictor:
        return self.task_model.predictor

    def rows_for(self, model: TaskModel) -> list[Example]:
        """Returns the training rows that are not set aside, as that model takes them."""
        return [row for n, row in enumerate(model.train_examples) if n not in self.set_aside]

    def inputs(self, rows: Sequence[int]) -> dict[str, torch.Tensor]:
        return self.collate(self.predictor, [self.examples[row] for row in rows])

    def collate(self, predictor: Predictor, examples: Sequence[Example]) -> dict[str, torch.Tensor]:
        compiles_each_shape = self.bf16 and self.device.type == "cpu"
        collate = predictor.collate_in_few_shapes if compiles_each_shape else predictor.collate
        return to_device(collate(examples), self.device)

    def sampled_batches(self, count: int, seed: int) -> Stream:
        """Returns a sample of the training rows, in batches without padding."""
        batches = Batches(
            self.predictor, sample(self.examples, count, seed), self.settings.batch_size
        )
        return batches.then(lambda inputs: to_device(inputs, self.device))

    def logits(self, batches: Batches, label: str | None = None) -> np.ndarray:
        """Returns the network's outputs in evaluation mode. A `label` adds a progress bar."""
        network, names = self.network.eval(), self.predictor.output_names
        progress = (self.reporter, label) if label else None
        # Some models draw random numbers even here, which must not shift those of training.
        with self.autocast(), torch.random.fork_rng(devices=[]):
            return batches.run(lambda inputs: network_outputs(network, inputs, names), progress)

    def parameters(self) -> dict[str, torch.nn.Parameter]:
        """Returns the parameters that are trained, by name."""
        named = dict(self.network.named_parameters()) | self.extras
        return {name: parameter for name, parameter in named.items() if parameter.requires_grad}

    def refresh_optimizer(self) -> None:
        """Call it after adding or removing parameters. Those that stay keep their state."""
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
    """How an algorithm takes part in training. The methods are called in the order below.

    Example:
        class L1Penalty(Hooks):
            def after_forward(self, training, step):
                step.compression_loss += sum(p.abs().mean() for p in training.network.parameters())
    """

    def prepare(self, training: Training) -> None:
        """Called once, first. May add to `training.examples`, and bound the number of epochs."""

    def start(self, training: Training) -> None:
        """Called once the number of steps is known. May change the network, and add `extras`."""

    def before_step(self, training: Training, number: int) -> None:
        """Called before each step. May change the network, then call `refresh_optimizer`."""

    def after_forward(self, training: Training, step: Step) -> None:
        """Called for each batch of a step. May change `loss`, `compression_loss` and `logged`."""

    def after_backward(self, training: Training, step: Step) -> None:
        """Called once the step's gradients are clipped. May read or change them."""

    def after_step(self, training: Training, step: Step) -> None:
        """Called after the optimizer's step. May change the network, and `step.logged`."""

    def finish(self, training: Training) -> Metrics:
        """Called after the last step. May change the network. Returns the algorithm's metrics."""
        return {}

    def state(self) -> Mapping[str, torch.Tensor]:
        """Returns what a checkpoint must hold besides the network and `Training.extras`."""
        return {}

    def restore(self, state: Mapping[str, torch.Tensor]) -> None:
        """Called after `start` in a resumed run, once the network is the checkpoint's."""
