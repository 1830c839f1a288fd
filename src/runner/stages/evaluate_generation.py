"""The evaluate and benchmark stages for models that generate text.

A language model is large, so these never have two copies of the baseline open.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from runner.config import RuntimeConfig
from runner.core.memory import free_unused_models, release_mapped_weights
from runner.job import Job
from runner.measure import engines
from runner.records.result import Metrics
from runner.runtime.openvino import Runtime
from runner.stages.benchmark import Benchmark, twins
from runner.stages.evaluate import Evaluate, OpenEngine, evaluation_batches, stored_baseline
from runner.tasks.text_generation import similarity
from runner.tasks.text_generation.decoding import generate, median_speeds

QUALITY_ENDINGS = ("", "_drop", "_drop_low", "_drop_high")


class EvaluateGeneration(Evaluate):
    most_measured_rows = 8  # these rows are long

    def preflight(self, job: Any) -> None:
        if job.config.similarity.enabled:
            similarity.check(job, job.task)
        if job.config.evaluation.tasks:
            from runner.tasks.text_generation.lm_eval import scores as task_scores

            task_scores.check(job)

    def score(self, job: Any, model: OpenEngine, baseline: OpenEngine) -> Metrics:
        with job.reporter.phase("baseline_outputs"):
            stored, answers = _baseline_outputs(job, baseline)
        free_unused_models()
        metrics = _compare_with(job, warmed_up(job, model()), stored, answers)
        if job.config.evaluation.tasks:
            from runner.tasks.text_generation.lm_eval import scores as task_scores

            free_unused_models()
            with job.reporter.phase("tasks"):
                metrics |= task_scores.score(job)
        return metrics

    def choose_quality(self, job: Job, metrics: Metrics) -> dict[str, Any] | None:
        if not job.config.evaluation.task_is_quality:
            return super().choose_quality(job, metrics)
        name = str(job.config.evaluation.metric)
        metrics["baseline_quality"] = metrics[f"baseline_{name}"]
        for ending in QUALITY_ENDINGS:
            metrics.pop(f"quality{ending}", None)
            if name + ending in metrics:
                metrics[f"quality{ending}"] = metrics[name + ending]
        return {"name": name, "greater_is_better": job.task_metrics[name]}


def warmed_up(job: Job, engine: Any) -> Any:
    """Has the runtime repack its weights on a short input, after which the file's can go."""
    generate(engine, job.task.synthetic_inputs(1, job.task.probe_lengths[0], padded=False), 2, ())
    release_mapped_weights()
    return engine


def _baseline_outputs(job: Any, open_baseline: OpenEngine) -> tuple[Path, list[str] | None]:
    """Returns the folder of the baseline's reduced logits, and its answers if they are wanted."""
    baseline = cache(lambda: warmed_up(job, open_baseline()))

    def store(folder: Path) -> None:
        batches = evaluation_batches(job, job.task).tracked(job.reporter, "Scoring the baseline")
        for number, inputs in enumerate(batches):
            reduced = job.task.reduce_baseline(inputs, baseline().infer(baseline().adapt(inputs)))
            np.save(folder / f"{number}.npy", reduced)

    folder, compares = stored_baseline(job, store), job.config.similarity.enabled
    return folder, similarity.baseline_answers(job, job.task, baseline) if compares else None


def _compare_with(job: Any, engine: Any, stored: Path, answers: list[str] | None) -> Metrics:
    job.reporter.environment(**engine.shortcuts() if isinstance(engine, Runtime) else {})
    with job.reporter.phase("perplexity"):
        batches = evaluation_batches(job, job.task).tracked(job.reporter, "Scoring")
        metrics: Metrics = job.task.score_stream(
            (inputs, engine.infer(engine.adapt(inputs)), np.load(stored / f"{number}.npy"))
            for number, inputs in enumerate(batches)
        )
    if answers is not None:
        with job.reporter.phase("similarity"):
            metrics |= similarity.similarity(job, job.task, engine, answers)
    return metrics


class TimeGeneration(Benchmark):
    times_single_calls = False

    def time_all(self, job: Job) -> tuple[dict[str, float], Metrics]:
        """Times the model against each form of the baseline in a round of its own."""
        runtimes = self._open(job, "baseline", job.config.runtime)
        job.reporter.environment(baseline_precision=runtimes["baseline"].precision)
        exact = engines.exact_settings(job, runtimes["baseline"])
        latency, metrics = self.time(job, runtimes)
        del runtimes
        if exact:
            again, figures = self.time(job, self._open(job, "f32", exact))
            # The model ran in both rounds, which shows how the machine's speed has changed.
            drift = latency["model"] / again["model"]
            latency["f32"] = again["f32"] * drift
            for name in (name for name in figures if not name.startswith("f32_")):
                metrics[f"f32_{name}"] = figures[f"f32_{name}"] * metrics[name] / figures[name]
        free_unused_models()
        return latency, metrics

    def _open(self, job: Job, name: str, settings: RuntimeConfig) -> dict[str, Any]:
        free_unused_models()
        # No short input is run here, since the runtime keeps a repacked copy for each length.
        baseline = engines.open_baseline(job, settings)
        release_mapped_weights()
        return {name: baseline, "model": engines.open_model(job)}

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
