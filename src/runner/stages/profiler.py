"""Times sublayers of several sizes, in turn with the baseline."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner.job import Job
from runner.measure.latency import CALLS_IN_A_TURN, median_latencies_ms
from runner.measure.latency_table import Curve, Latencies
from runner.models.networks import logits
from runner.models.surgery import Units, find_units, fix_norm
from runner.plugins import Engine, Inputs
from runner.pruning.goal import count_step
from runner.pruning.sublayer_ir import StandIn
from runner.runtime.openvino import Runtime, read_ir
from runner.stages.benchmark import exact_settings

DEPTH = 4  # sublayers in one timed model, over which the cost of a call is spread
SHARES = (1 / 12, 1 / 4, 1 / 2, 1)  # of a sublayer's units


@dataclass(frozen=True)
class Kind:
    """Sublayers of one kind cost the same."""

    shape: tuple[int, int, int]
    head_size: int | None
    count: int

    @property
    def counts(self) -> list[int]:
        step = 1 if self.head_size else count_step(self.count)
        return sorted({step, *(max(round(self.count * share), step) for share in SHARES)})


def measure_latencies(
    job: Job, batches: tuple[Inputs, Inputs], *, int8: bool, float_attention: bool
) -> Latencies:
    """`batches` are a typical one for the baseline and for the network that will be pruned."""
    network, settings = job.task.load_network(), job.config.runtime
    sublayers = find_units(network)
    kinds = _kinds(network, sublayers, batches[1])
    runtimes: dict[Any, Engine] = {
        "baseline": Runtime(read_ir(job.outputs["baseline_export"]), settings)
    }
    inputs: dict[Any, Inputs] = {"baseline": batches[0], "skeleton": batches[1]}
    if exact := exact_settings(job, runtimes["baseline"]):
        runtimes["f32"] = Runtime(read_ir(job.outputs["baseline_export"]), exact)
        inputs["f32"] = batches[0]

    def add(key: Any, kind: Kind, count: int, *, int8: bool) -> None:
        stand_in = StandIn(kind.shape, int8=int8, float_attention=float_attention)
        model = stand_in.stack(DEPTH, count * (kind.head_size or 1), kind.head_size)
        for algorithm in job.plan.algorithms.values() if int8 else ():
            algorithm.lower(model)
        runtimes[key], inputs[key] = Runtime(model, settings), stand_in.inputs()

    for kind in dict.fromkeys(kinds):
        for count in kind.counts:
            add((kind, count), kind, count, int8=int8)
    add("skeleton's head", kinds[0], 1, int8=False)
    with tempfile.TemporaryDirectory(prefix=".scratch-", dir=job.folder) as folder:
        _cut_to_one_head(network, sublayers)
        job.open_backend("openvino", job.task).convert(network, Path(folder))
        runtimes["skeleton"] = Runtime(read_ir(Path(folder)), settings)
        turns = {key: [batch] * CALLS_IN_A_TURN for key, batch in inputs.items()}
        timed = median_latencies_ms(runtimes, turns, job.config.benchmark.seconds, job.reporter)

    def curve(kind: Kind) -> Curve:
        # Noise must not make a bigger sublayer look cheaper.
        rising = np.maximum.accumulate([timed[kind, count] / DEPTH for count in kind.counts])  # type: ignore[index]
        return Curve(counts=[0, *kind.counts], milliseconds=[0, *rising])

    return Latencies(
        baseline_ms=timed["baseline"],
        fastest_baseline_ms=min(timed["baseline"], timed.get("f32", timed["baseline"])),
        rest_ms=max(timed["skeleton"] - timed["skeleton's head"] / DEPTH, 0),
        sublayers={units.name: curve(kind) for units, kind in zip(sublayers, kinds, strict=True)},
    )


def _kinds(network: Any, sublayers: Sequence[Units], batch: Inputs) -> list[Kind]:
    shapes: dict[torch.nn.Module, Any] = {}

    def keep(module: torch.nn.Module, inputs: Any, output: torch.Tensor) -> None:
        shapes[module] = tuple(output.shape)

    with ExitStack() as hooks:
        for units in sublayers:
            hooks.enter_context(units.output.register_forward_hook(keep))
        logits(network, batch)
    return [
        Kind(shapes[units.output], units.unit_width if units.is_attention else None, units.count)
        for units in sublayers
    ]


def _cut_to_one_head(network: Any, sublayers: Sequence[Units]) -> None:
    for number, units in enumerate(sublayers):
        units.keep([] if number else [0], optimizer=None)
        if number and units.norm_path:
            fix_norm(network, units.norm_path)
