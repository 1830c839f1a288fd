"""Measures the latency table by which target_speedup prunes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.core import hardware
from runner.core.result import Metrics
from runner.job import Job
from runner.plugins import Inputs, Stage, Task
from runner.quantization.settings import QuantizationSettings, Switches
from runner.stages.benchmark import timed_batches


class Profile(Stage):
    """Cached, unlike other timings, so that a job which is repeated or resumed cuts the same."""

    inputs = ("baseline_export",)
    runs_alone = True

    def settings(self, job: Job) -> Mapping[str, Any]:
        return {
            "checkpoint": job.checkpoint.digest,
            "shapes": [max(array.shape for array in batch.values()) for batch in _typical(job)],
            "runtime": job.config.runtime.model_dump(),
            "seconds": job.config.benchmark.seconds,
            "int8": repr(_switches(job)),
            "cpu": [hardware.cpu_identity(), hardware.usable_cores()],
        }

    def run(self, job: Job, output: Path) -> Metrics:
        from runner.stages.profiler import measure_latencies

        switches = _switches(job)
        float_attention = bool(switches and switches.float_attention)
        latencies = measure_latencies(
            job, _typical(job), int8=switches is not None, float_attention=float_attention
        )
        latencies.save(output)
        return {}


def _switches(job: Job) -> Switches | None:
    """None if the delivered model's activations are float."""
    chosen = (algorithm.settings for algorithm in job.plan.algorithms.values())
    return next((one.switches() for one in chosen if isinstance(one, QuantizationSettings)), None)


def _typical(job: Job) -> tuple[Inputs, Inputs]:
    def median(task: Task) -> Inputs:
        batches = sorted(timed_batches(job, task), key=lambda one: next(iter(one.values())).size)
        return batches[len(batches) // 2]

    return median(job.baseline_task), median(job.task)
