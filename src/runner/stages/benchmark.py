"""Times the saved model against the baseline. Never cached: a timing belongs to its moment."""

import random
from datetime import UTC, datetime
from pathlib import Path

from runner.job import Job
from runner.plugins import Inputs, Stage, Task
from runner.result import Metrics
from runner.stages.engines import open_baseline, open_model
from runner.training.batching import chunks

FIXED_LENGTH_BATCHES = 8
REAL_ROWS = 64


class Benchmark(Stage):
    inputs = ("baseline_export", "export")

    def run(self, job: Job, output: Path) -> Metrics:
        from runner.measure.latency import median_latencies_ms

        settings = job.config.runtime
        runtimes = {"baseline": open_baseline(job, settings), "model": open_model(job)}
        precision = runtimes["baseline"].precision
        if precision != "f32":
            runtimes["f32"] = open_baseline(job, settings.model_copy(update={"precision": "f32"}))
        batches = dict.fromkeys(runtimes, _batches(job, job.baseline_task))
        batches["model"] = _batches(job, job.task)
        latency = median_latencies_ms(runtimes, batches, job.config.benchmark.seconds, job.reporter)
        job.reporter.environment(
            baseline_precision=precision,
            length_unit=job.task.length_unit,
            timed_at=datetime.now(UTC).isoformat(timespec="seconds"),
        )
        return {
            "latency_ms": latency["model"],
            "baseline_latency_ms": latency["baseline"],
            "speedup": latency["baseline"] / latency["model"],
            "speedup_vs_f32": latency.get("f32", latency["baseline"]) / latency["model"],
        }


def _batches(job: Job, task: Task) -> list[Inputs]:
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
