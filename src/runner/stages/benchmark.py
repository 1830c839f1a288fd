"""Times the saved model against the baseline. Never cached: a timing belongs to its moment."""

import random
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from runner.core.result import Metrics
from runner.data.batching import chunks
from runner.job import Job
from runner.measure.latency import median_latencies_ms
from runner.plugins import Inputs, Stage, Task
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
        job.reporter.environment(baseline_precision=precision, length_unit=job.task.length_unit)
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
        batches = dict.fromkeys(runtimes, timed_batches(job, job.baseline_task))
        batches["model"] = timed_batches(job, job.task)
        seconds = job.config.benchmark.seconds
        return median_latencies_ms(runtimes, batches, seconds, job.reporter), {}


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


def timed_batches(job: Job, task: Task) -> list[Inputs]:
    settings = job.config.benchmark
    if settings.sequence_length:
        batch = task.synthetic_inputs(settings.batch_size, settings.sequence_length, padded=False)
        return [batch] * FIXED_LENGTH_BATCHES
    # Evenly spaced over the rows' lengths, so that their median is that of the data.
    lengths = [example.length for example in job.baseline_task.eval_examples]
    by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
    wanted = REAL_ROWS // settings.batch_size if len(set(lengths)) > 1 else FIXED_LENGTH_BATCHES
    count = max(wanted, 4) * settings.batch_size
    rows = [by_length[int((number + 0.5) * len(by_length) / count)] for number in range(count)]
    random.Random(job.config.seed).shuffle(rows)
    examples = [task.eval_examples[row] for row in rows]
    return [task.collate(batch) for batch in chunks(examples, settings.batch_size)]
