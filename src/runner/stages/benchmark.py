"""Times the saved model against the baseline. Never cached: a timing belongs to its moment."""

import random
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from runner.config import RuntimeConfig
from runner.core.result import Metrics
from runner.data.batching import chunks
from runner.job import Job
from runner.measure.generation import median_speeds
from runner.measure.latency import median_latencies_ms
from runner.plugins import Decoder, Engine, GenerativeTask, Inputs, Stage, Task
from runner.stages.engines import open_baseline, open_model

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
        latency, metrics = time_together(job, runtimes)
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


def exact_settings(job: Job, baseline: Engine) -> RuntimeConfig | None:
    """For a second timing of the baseline, in f32. None if this one is that already."""
    settings, generates = job.config.runtime, isinstance(job.task, GenerativeTask)
    # A language model's KV cache is reduced even where its arithmetic is f32.
    reduces_cache = generates and settings.precision != "f32" and settings.engine == "openvino"
    if baseline.precision == "f32" and not reduces_cache:
        return None
    return settings.model_copy(update={"precision": "f32"})


def _check_prediction(job: Job, metrics: Metrics) -> None:
    if metrics["speedup"] < TOLERATED_SHARE * (
        predicted := job.metrics.get("predicted_speedup", 0)
    ):
        speedup = metrics["speedup_vs_fastest"]
        predicted *= speedup / metrics["speedup"]
        job.reporter.warn(
            f"The latency table predicted a speed-up of {predicted:.2f}, and the saved model has "
            f"{speedup:.2f}. Raise target_speedup, or run again on an idle machine with "
            "cache.enabled=false."
        )


def time_together(job: Job, runtimes: Mapping[str, Engine]) -> tuple[dict[str, float], Metrics]:
    """Each runtime's latency, and any further metrics of those named baseline and model."""
    return (_time_tokens if isinstance(job.task, GenerativeTask) else _time_batches)(job, runtimes)


def _time_batches(job: Job, runtimes: Mapping[str, Engine]) -> tuple[dict[str, float], Metrics]:
    batches = dict.fromkeys(runtimes, timed_batches(job, job.baseline_task))
    batches["model"] = timed_batches(job, job.task)
    return median_latencies_ms(runtimes, batches, job.config.benchmark.seconds, job.reporter), {}


def _time_tokens(job: Job, runtimes: Mapping[str, Engine]) -> tuple[dict[str, float], Metrics]:
    """A language model's latency is that of each token after the first."""
    settings, task = job.config.benchmark, cast(GenerativeTask, job.task)
    # The last new token is never read. A prompt of the model's whole length gives way to the rest.
    new_tokens = min(settings.new_tokens, task.token_limit // 2)
    room = task.token_limit - new_tokens + 1
    if settings.sequence_length:
        batch = task.synthetic_inputs(settings.batch_size, settings.sequence_length, padded=False)
    else:
        batch = task.collate([task.eval_examples[0]] * settings.batch_size)
    prompts = {name: array[:, :room] for name, array in batch.items()}
    job.reporter.environment(prompt_tokens=prompts["input_ids"].shape[1], new_tokens=new_tokens)
    decoders = cast(Mapping[str, Decoder], runtimes)
    speeds = median_speeds(decoders, prompts, new_tokens, settings.seconds, job.reporter)
    metrics: Metrics = {}
    prefixes = {"model": "", "baseline": "baseline_"}
    for prefix, speed in ((prefixes[name], speeds[name]) for name in prefixes if name in speeds):
        metrics[f"{prefix}first_token_ms"] = speed.first_token_ms
        metrics[f"{prefix}tokens_per_second"] = settings.batch_size * 1000 / speed.next_token_ms
    if "f32" in speeds:
        metrics["f32_first_token_ms"] = speeds["f32"].first_token_ms
    return {name: speed.next_token_ms for name, speed in speeds.items()}, metrics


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
