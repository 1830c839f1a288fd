"""Measures the latency table by which target_speedup prunes, from sublayers of several sizes."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner.core import devices, hardware
from runner.core.files import scratch_folder
from runner.job import Job
from runner.measure.engines import exact_settings
from runner.measure.latency import CALLS_IN_A_TURN, median_latencies_ms
from runner.measure.latency_table import Curve, Latencies
from runner.measure.padded_length import padded_length
from runner.networks.calling import run_network
from runner.networks.surgery import Units, find_units, fix_norm
from runner.plugins import Engine, Inputs, Stage, TaskModel
from runner.pruning.goal import count_step
from runner.pruning.sublayer_ir import SyntheticSublayer
from runner.quantization.algorithm import QuantizationSettings, Switches
from runner.records.result import Metrics
from runner.runtime.openvino import Runtime, read_ir
from runner.runtime.saved_model import SavedModel

DEPTH = 4  # sublayers in one timed model, over which the cost of a call is spread
FEWEST_CALLS = 2  # in a turn, where large batches make each call long
SLOW_SHARE = 0.2  # of benchmark.seconds, for a baseline that is timed apart
SHARES = (1 / 12, 1 / 4, 1 / 2, 1)  # of a sublayer's units


@dataclass(frozen=True)
class Kind:
    """Sublayers of one kind cost the same."""

    shapes: tuple[tuple[int, int, int], ...]  # of its input, for each timed batch
    head_size: int | None
    count: int
    is_gated: bool

    @property
    def counts(self) -> list[int]:
        step = 1 if self.head_size else count_step(self.count)
        return sorted({step, *(max(round(self.count * share), step) for share in SHARES)})


class Profile(Stage):
    """Cached, unlike other timings, so that a job which is repeated or resumed cuts the same."""

    inputs = ("baseline_export",)
    runs_alone = True

    def settings(self, job: Job) -> Mapping[str, Any]:
        return {
            "checkpoint": [job.checkpoint.digest, job.family_digest()],
            # Not every length, or scoring a few more rows would make the job train again.
            "shapes": [_median_shape(job, model) for model in (job.baseline, job.model)],
            "padded_length": padded_length(job),
            "runtime": job.config.runtime.model_dump(),
            "seconds": job.config.benchmark.seconds,
            "int8": repr(_switches(job)),
            "cpu": [hardware.cpu_identity(), devices.usable_cores()],
        }

    def run(self, job: Job, output: Path) -> Metrics:
        measure_latencies(job, output).save()
        return {}


def _switches(job: Job) -> Switches | None:
    """Returns how the delivered model is quantized, or None if its activations are float."""
    chosen = (algorithm.settings for algorithm in job.plan.algorithms.values())
    return next((one.switches() for one in chosen if isinstance(one, QuantizationSettings)), None)


def _typical(job: Job) -> tuple[list[Inputs], list[Inputs]]:
    """Returns typical batches for the baseline, and for the network that will be pruned.

    They differ in length if the rows do. Each change of shape costs OpenVINO a fixed time for
    each operation, which only dropping whole sublayers saves.
    """
    calls = max(CALLS_IN_A_TURN // job.timed_batch_size, FEWEST_CALLS)

    def middle_half(model: TaskModel) -> list[Inputs]:
        batches = _timed_batches(job, model)
        shares = (0.25 + (number + 0.5) / calls / 2 for number in range(calls))
        chosen = [batches[int(share * len(batches))] for share in shares]
        return chosen[::2] + chosen[1::2]

    typical = middle_half(job.model)
    if job.timed_batch_size == 1 and (length := padded_length(job)):
        padded = job.predictor.synthetic_inputs(1, length, padded=False)
        typical = [padded if _shape(batch)[-1] < length else batch for batch in typical]
    return middle_half(job.baseline), typical


def _timed_batches(job: Job, model: TaskModel) -> list[Inputs]:
    return sorted(job.stage("benchmark").batches(job, model), key=_shape)


def _median_shape(job: Job, model: TaskModel) -> tuple[tuple[int, ...], bool]:
    """Returns it, and whether the shapes vary."""
    shapes = list(map(_shape, _timed_batches(job, model)))
    return shapes[len(shapes) // 2], shapes[0] != shapes[-1]


def _shape(batch: Inputs) -> tuple[int, ...]:
    return max(array.shape for array in batch.values())


def measure_latencies(job: Job, output: Path) -> Latencies:
    batches, int8 = _typical(job), _switches(job)
    network, settings = job.model.load_network(), job.config.runtime
    sublayers = find_units(network)
    kinds = _kinds(network, sublayers, batches[1])
    runtimes: dict[Any, Engine] = {
        "baseline": job.baseline.predictor.open(
            SavedModel(job.outputs["baseline_export"]), settings
        )
    }
    inputs: dict[Any, list[Inputs]] = {"baseline": batches[0], "skeleton": batches[1]}
    if exact := exact_settings(job, runtimes["baseline"]):
        runtimes["f32"] = job.baseline.predictor.open(
            SavedModel(job.outputs["baseline_export"]), exact
        )
        inputs["f32"] = batches[0]
    seconds, timed = job.config.benchmark.seconds, {}
    if job.baseline.passes_per_row != job.model.passes_per_row:  # it would leave the rest no time
        timed = median_latencies_ms(runtimes, inputs, SLOW_SHARE * seconds, job.reporter)
        runtimes = {}

    def add(key: Any, kind: Kind, count: int, *, int8: Switches | None) -> None:
        float_attention = bool(int8 and int8.float_attention)
        features = kind.shapes[0][2]
        synthetic = SyntheticSublayer(features, int8=bool(int8), float_attention=float_attention)
        model = synthetic.stack(
            DEPTH, count * (kind.head_size or 1), kind.head_size, gated=kind.is_gated
        )
        for algorithm in job.plan.algorithms.values() if int8 else ():
            algorithm.optimize_ir(model)
        runtimes[key] = Runtime(model, settings)
        inputs[key] = [synthetic.inputs(rows, tokens) for rows, tokens, _ in kind.shapes]

    for kind in dict.fromkeys(kinds):
        for count in kind.counts:
            add((kind, count), kind, count, int8=int8)
    add("skeleton's head", kinds[0], 1, int8=None)
    with scratch_folder(job.folder) as folder:
        _cut_to_one_head(network, sublayers)
        job.open_backend("openvino", job.predictor).convert(network, folder)
        runtimes["skeleton"] = Runtime(read_ir(folder), settings)
        timed |= median_latencies_ms(runtimes, inputs, seconds, job.reporter)

    def curve(kind: Kind) -> Curve:
        # Noise must not make a bigger sublayer look cheaper.
        rising = np.maximum.accumulate([timed[kind, count] / DEPTH for count in kind.counts])  # type: ignore[index]
        return Curve(counts=[0, *kind.counts], milliseconds=[0, *rising])

    return Latencies(
        folder=output,
        baseline_ms=timed["baseline"],
        fastest_baseline_ms=min(timed["baseline"], timed.get("f32", timed["baseline"])),
        rest_ms=max(timed["skeleton"] - timed["skeleton's head"] / DEPTH, 0),
        sublayers={units.name: curve(kind) for units, kind in zip(sublayers, kinds, strict=True)},
    )


def _kinds(network: Any, sublayers: Sequence[Units], batches: Sequence[Inputs]) -> list[Kind]:
    distinct = {_shape(batch): batch for batch in batches}
    found = {key: _output_shapes(network, sublayers, batch) for key, batch in distinct.items()}
    return [
        Kind(
            tuple(found[_shape(batch)][units.output] for batch in batches),
            units.unit_width if units.is_attention else None,
            units.count,
            not units.is_attention and units.projections > 1,
        )
        for units in sublayers
    ]


def _output_shapes(network: Any, sublayers: Sequence[Units], batch: Inputs) -> dict[Any, Any]:
    shapes: dict[torch.nn.Module, Any] = {}

    def keep(module: torch.nn.Module, inputs: Any, output: torch.Tensor) -> None:
        shapes[module] = tuple(output.shape)

    with ExitStack() as hooks:
        for units in sublayers:
            hooks.enter_context(units.output.register_forward_hook(keep))
        run_network(network, batch)
    return shapes


def _cut_to_one_head(network: Any, sublayers: Sequence[Units]) -> None:
    for number, units in enumerate(sublayers):
        units.keep([] if number else [0], optimizer=None)
        if number and units.norm_path:
            fix_norm(network, units.norm_path)
