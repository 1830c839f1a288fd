"""Times the saved model against the baseline. Never cached: a timing belongs to its moment."""

import random
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from runner.core.result import Metrics
from runner.data.batching import chunks
from runner.job import Job
from runner.measure.latency import median_latencies_ms
from runner.plugins import Example, Inputs, Stage, Task
from runner.stages.engines import exact_settings, open_baseline, open_model

FIXED_LENGTH_BATCHES = 8
REAL_ROWS = 64
TOLERATED_SHARE = 0.9  # of a predicted speed-up


class Benchmark(Stage):
    inputs = ("baseline_export", "export")
    runs_alone = True

    def run(self, job: Job, output: Path) -> Metrics:
        runtimes = {"baseline": open_baseline(job, job.config.runtime), "model": open_model(job)}
        precision = runtimes["baseline"].precision
        job.reporter.environment(
            baseline_precision=precision,
            length_unit=job.task.length_unit,
            timed_batch_size=job.timed_batch_size,
        )
        if exact := exact_settings(job, runtimes["baseline"]):
            runtimes["f32"] = open_baseline(job, exact)
        latency, metrics = self.time(job, runtimes)
        job.reporter.environment(timed_at=datetime.now(UTC).isoformat(timespec="seconds"))
        f32_latency = latency.get("f32", latency["baseline"])
        metrics |= {
            "latency_ms": latency["model"],
            "baseline_latency_ms": latency["baseline"],
            "speedup": latency["baseline"] / latency["model"],
            "speedup_vs_f32": f32_latency / latency["model"],
            "speedup_vs_fastest": min(f32_latency, latency["baseline"]) / latency["model"],
        }
        _check_prediction(job, metrics)
        return metrics

    def time(self, job: Job, runtimes: Mapping[str, Any]) -> tuple[dict[str, float], Metrics]:
        """Returns each runtime's latency, and further metrics of `baseline` and `model`."""
        batches = dict.fromkeys(runtimes, self.batches(job, job.baseline_task))
        batches["model"] = self.batches(job, job.task)
        seconds = job.config.benchmark.seconds
        return median_latencies_ms(runtimes, batches, seconds, job.reporter), {}

    def batches(self, job: Job, task: Task) -> list[Inputs]:
        size = job.timed_batch_size
        if length := job.config.benchmark.sequence_length:
            return [task.synthetic_inputs(size, length, padded=False)] * FIXED_LENGTH_BATCHES
        examples = task.timed_examples()
        rows = self.rows(job, job.baseline_task.timed_examples())
        return [task.collate([examples[row] for row in batch]) for batch in chunks(rows, size)]

    def rows(self, job: Job, examples: Sequence[Example]) -> list[int]:
        """Returns the rows to time, whose median length is that of the data."""
        size, vary = job.timed_batch_size, len({example.length for example in examples}) > 1
        batches = max(REAL_ROWS // size if vary else FIXED_LENGTH_BATCHES, 4)
        rows = spread_by_length(examples, batches * size)
        random.Random(job.config.seed).shuffle(rows)
        return rows


def _check_prediction(job: Job, metrics: Metrics) -> None:
    predicted = job.metrics.get("predicted_speedup", 0)
    if metrics["speedup"] < TOLERATED_SHARE * predicted:
        speedup = metrics["speedup_vs_fastest"]
        predicted *= speedup / metrics["speedup"]
        job.reporter.warn(
            f"The latency table predicted a speed-up of {predicted:.2f}, and the saved model has "
            f"{speedup:.2f}. Raise target_speedup, or run again on an idle machine with "
            "cache.enabled=false.",
            "speedup_missed",
        )


def spread_by_length(examples: Sequence[Example], count: int, run: int = 1) -> list[int]:
    """Returns `count` runs of rows of like length, evenly spaced over all the lengths."""
    lengths = [example.length for example in examples]
    by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
    middles = (int((number + 0.5) * len(lengths) / count) for number in range(count))
    starts = (max(min(middle - run // 2, len(lengths) - run), 0) for middle in middles)
    return [by_length[(start + step) % len(lengths)] for start in starts for step in range(run)]
