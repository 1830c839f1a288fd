"""The evaluate and benchmark stages for models that generate text."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from runner.core.result import Metrics
from runner.job import Job
from runner.measure.generation import median_speeds
from runner.plugins import Inputs
from runner.runtime.openvino import Runtime
from runner.stages import similarity
from runner.stages.benchmark import Benchmark, twins
from runner.stages.evaluate import Evaluate, OpenEngine, evaluation_batches, stored_baseline

MOST_STORED_LOGITS = 2**28  # of the baseline: 1 GiB


class EvaluateGeneration(Evaluate):
    most_measured_rows = 8  # these rows are long

    def preflight(self, job: Any) -> None:
        if job.config.similarity.enabled:
            similarity.check(job, job.task)

    def score(self, job: Any, model: OpenEngine, baseline: OpenEngine) -> Metrics:
        engine, baseline = model(), cache(baseline)
        job.reporter.environment(**engine.shortcuts() if isinstance(engine, Runtime) else {})
        with job.reporter.phase("perplexity"):
            expected = _baseline_logits(job, baseline)
            batches = evaluation_batches(job, job.task).tracked(job.reporter, "Scoring")
            metrics: Metrics = job.task.score_stream(
                (inputs, engine.infer(engine.adapt(inputs)), logits)
                for inputs, logits in zip(batches, expected, strict=True)
            )
        if job.config.similarity.enabled:
            with job.reporter.phase("similarity"):
                metrics |= similarity.similarity(job, job.task, engine, baseline)
        return metrics


def _baseline_logits(job: Job, baseline: OpenEngine) -> Iterator[np.ndarray]:
    """Yields each batch's. A short text's are stored for other jobs; a long one's would not fit."""

    def infer(inputs: Inputs) -> Any:
        return baseline().infer(baseline().adapt(inputs))

    def store(folder: Path) -> None:
        for number, inputs in enumerate(batches.tracked(job.reporter, "Scoring the baseline")):
            np.save(folder / f"{number}.npy", infer(inputs))

    batches = evaluation_batches(job, job.task)
    tokens = sum(example.length for example in job.task.eval_examples)
    if tokens * job.checkpoint.config.get("vocab_size", math.inf) > MOST_STORED_LOGITS:
        return map(infer, batches)
    folder = stored_baseline(job, store)
    return (np.load(folder / f"{number}.npy") for number in range(len(batches)))


class TimeGeneration(Benchmark):
    times_single_calls = False

    def time(self, job: Any, runtimes: Mapping[str, Any]) -> tuple[dict[str, float], Metrics]:
        """A language model's latency is that of each token after the first."""
        settings, task, rows = job.config.benchmark, job.task, job.timed_batch_size
        # The last new token is never read. A prompt of the model's whole length is truncated.
        new_tokens = min(settings.new_tokens, task.token_limit // 2)
        room = task.token_limit - new_tokens + 1
        if settings.sequence_length:
            batch = task.synthetic_inputs(rows, settings.sequence_length, padded=False)
        else:
            batch = task.collate([task.eval_examples[0]] * rows)
        prompts = {name: array[:, :room] for name, array in batch.items()}
        job.reporter.environment(prompt_tokens=prompts["input_ids"].shape[1], new_tokens=new_tokens)
        speeds = median_speeds(runtimes, prompts, new_tokens, settings.seconds, job.reporter)
        job.reporter.environment(throughput_batch_size=rows)
        metrics: Metrics = {}
        for name, speed in speeds.items():
            answer_ms = speed.first_token_ms + (new_tokens - 1) * speed.next_token_ms
            figures = {
                "first_token_ms": speed.first_token_ms,
                "tokens_per_second": rows * 1000 / speed.next_token_ms,
                "latency_p95_ms": speed.next_token_p95_ms,
                "throughput": rows * 1000 / answer_ms,
            }
            for figure, value in figures.items():
                metrics |= twins(figure, {name: value})
        return {name: speed.next_token_ms for name, speed in speeds.items()}, metrics

    def throughputs(self, job: Any, runtimes: Mapping[str, Any]) -> dict[str, float]:
        """A search goes by tokens a second, since the length of an answer is arbitrary."""
        latency, _ = self.time(job, runtimes)
        return {name: 1000 * job.timed_batch_size / ms for name, ms in latency.items()}
