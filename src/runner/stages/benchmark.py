"""Times the saved IR against the baseline's. Never cached: a timing belongs to its moment."""

import random
from datetime import UTC, datetime
from pathlib import Path

from runner.job import Job
from runner.plugins import Inputs, Stage
from runner.result import MODEL_FOLDER, Metrics
from runner.training.batching import chunks

FIXED_LENGTH_BATCHES = 8
REAL_ROWS = 64


class Benchmark(Stage):
    inputs = ("baseline_export", "export")

    def run(self, job: Job, output: Path) -> Metrics:
        from runner.measure.latency import median_latencies_ms
        from runner.measure.runtime import Runtime, read_ir

        settings, baseline = job.config.runtime, job.outputs["baseline_export"]
        runtimes = {
            "baseline": Runtime(read_ir(baseline), settings),
            "model": Runtime(read_ir(job.folder / MODEL_FOLDER), settings),
        }
        precision = runtimes["baseline"].precision
        if precision != "f32":
            exact = settings.model_copy(update={"precision": "f32"})
            runtimes["f32"] = Runtime(read_ir(baseline), exact)
        latency = median_latencies_ms(
            runtimes, _batches(job), job.config.benchmark.seconds, job.reporter
        )
        job.reporter.environment(
            baseline_precision=precision, timed_at=datetime.now(UTC).isoformat(timespec="seconds")
        )
        return {
            "latency_ms": latency["model"],
            "baseline_latency_ms": latency["baseline"],
            "speedup": latency["baseline"] / latency["model"],
            "speedup_vs_f32": latency.get("f32", latency["baseline"]) / latency["model"],
        }


def _batches(job: Job) -> list[Inputs]:
    settings = job.config.benchmark
    if settings.sequence_length:
        batch = job.task.synthetic_inputs(
            settings.batch_size, settings.sequence_length, padded=False
        )
        return [batch] * FIXED_LENGTH_BATCHES
    # Evenly spaced over the rows' lengths, so that their median is that of the data.
    by_length = sorted(job.task.eval_examples, key=lambda example: example.length)
    count = max(REAL_ROWS // settings.batch_size, 4) * settings.batch_size
    rows = [by_length[int((number + 0.5) * len(by_length) / count)] for number in range(count)]
    random.Random(job.config.seed).shuffle(rows)
    return [job.task.collate(batch) for batch in chunks(rows, settings.batch_size)]
