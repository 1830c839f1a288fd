"""Scores the saved model and the baseline, loaded from disk, on the same rows."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np

from runner.core import digests, hardware
from runner.core.result import Metrics
from runner.data.sampling import sample
from runner.job import Job
from runner.measure.parity import require_finite
from runner.plugins import Decoder, Engine, GenerativeTask, Inputs, Measurement, Stage, Task
from runner.stages import engines, similarity
from runner.stages.rows import Batches

LOGITS_FILE = "logits.npy"
MEASURED_WINDOWS = 8  # a language model's rows are long
MOST_STORED_LOGITS = 2**28  # of a language model's baseline: 1 GiB


class Evaluate(Stage):
    inputs = ("baseline_export", "export")

    def run(self, job: Job, output: Path) -> Metrics:
        task = job.task

        def some_batches(limit: int) -> Batches:
            limit = min(limit, MEASURED_WINDOWS) if isinstance(task, GenerativeTask) else limit
            return Batches(task, sample(task.eval_examples, limit, job.config.seed), 1)

        metrics = _score_text(job, task) if isinstance(task, GenerativeTask) else _score_rows(job)
        for algorithm in job.plan.algorithms.values():
            metrics |= algorithm.measure(
                Measurement(
                    job.folder, job.config, job.metrics | metrics, job.reporter, some_batches
                )
            )
        return metrics


def _score_rows(job: Job) -> Metrics:
    def score_baseline(folder: Path) -> None:
        engine = engines.open_baseline(job, job.config.runtime)
        logits = logits_of(job, job.baseline_task, engine, "Scoring the baseline")
        np.save(folder / LOGITS_FILE, logits)

    baseline = np.load(_stored_baseline(job, score_baseline) / LOGITS_FILE)
    return job.task.score(logits_of(job, job.task, _open_model(job), "Scoring"), baseline)


def _score_text(job: Job, task: GenerativeTask) -> Metrics:
    model = cast(Decoder, _open_model(job))
    baseline = cache(lambda: cast(Decoder, engines.open_baseline(job, job.config.runtime)))
    job.reporter.environment(**engines.shortcuts(model))
    with job.reporter.phase("perplexity"):
        expected = _baseline_text_logits(job, baseline)
        batches = _batches(job, task).tracked(job.reporter, "Scoring")
        metrics = task.score_stream(
            (inputs, model.infer(model.adapt(inputs)), logits)
            for inputs, logits in zip(batches, expected, strict=True)
        )
    if job.config.similarity.enabled:
        with job.reporter.phase("similarity"):
            metrics |= similarity.similarity(job, task, model, baseline)
    return metrics


def _baseline_text_logits(job: Job, baseline: Callable[[], Decoder]) -> Iterator[np.ndarray]:
    """By batch. Those of a short text are stored for other jobs; a long one's would not fit."""

    def infer(inputs: Inputs) -> np.ndarray:
        return baseline().infer(baseline().adapt(inputs))

    batches = _batches(job, job.task)
    tokens = sum(example.length for example in job.task.eval_examples)
    if tokens * job.checkpoint.config.get("vocab_size", math.inf) > MOST_STORED_LOGITS:
        return map(infer, batches)

    def store(folder: Path) -> None:
        for number, inputs in enumerate(batches.tracked(job.reporter, "Scoring the baseline")):
            np.save(folder / f"{number}.npy", infer(inputs))

    folder = _stored_baseline(job, store)
    return (np.load(folder / f"{number}.npy") for number in range(len(batches)))


def _stored_baseline(job: Job, write: Callable[[Path], None]) -> Path:
    shaped_by = {
        "model": job.keys["baseline_export"],
        "examples": digests.of_examples(job.baseline_task.eval_examples),
        "batch_size": job.config.data.eval_batch_size,
        "runtime": job.config.runtime.model_dump(),
        "cpu": hardware.cpu_identity(),
    }
    return job.stored("baseline_logits", shaped_by, write)


def _open_model(job: Job) -> Engine:
    engine, name = engines.open_model(job), job.config.runtime.engine
    job.reporter.environment(engine=name, precision=engine.precision, threads=engine.threads)
    return engine


def _batches(job: Job, task: Task) -> Batches:
    size = job.config.data.eval_batch_size
    return Batches(task, task.eval_examples, task.eval_batch_size if size == "auto" else size)


def logits_of(job: Job, task: Task, engine: Engine, label: str) -> np.ndarray:
    batches = _batches(job, task)
    adapted = batches.then(engine.adapt).tracked(job.reporter, label)
    logits = batches.in_order(map(engine.infer, adapted))
    require_finite(logits)
    return logits
