"""Scores the saved model and the baseline, loaded from disk, on the same rows."""

from pathlib import Path
from typing import cast

import numpy as np

from runner import digests, hardware
from runner.data.sampling import sample
from runner.job import Job
from runner.measure.parity import require_finite
from runner.plugins import Decoder, Engine, GenerativeTask, Measurement, Stage, Task
from runner.result import Metrics
from runner.stages import answers, engines
from runner.stages.rows import Batches

LOGITS_FILE = "logits.npy"
MEASURED_WINDOWS = 8  # a language model's rows are long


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

    shaped_by = {
        "model": job.keys["baseline_export"],
        "examples": digests.of_examples(job.baseline_task.eval_examples),
        "batch_size": job.config.data.eval_batch_size,
        "runtime": job.config.runtime.model_dump(),
        "cpu": hardware.cpu_identity(),
        "code": digests.of_code(__name__, "runner.stages.rows", "runner.training.batching"),
    }
    baseline = np.load(job.stored("baseline_logits", shaped_by, score_baseline) / LOGITS_FILE)
    return job.task.score(logits_of(job, job.task, _open_model(job), "Scoring"), baseline)


def _score_text(job: Job, task: GenerativeTask) -> Metrics:
    """The two models run side by side, since the baseline's logits are too many to store."""
    model = cast(Decoder, _open_model(job))
    baseline = cast(Decoder, engines.open_baseline(job, job.config.runtime))
    job.reporter.environment(**engines.shortcuts(model))
    with job.reporter.phase("perplexity"):
        metrics = task.score_stream(
            (inputs, model.infer(model.adapt(inputs)), baseline.infer(baseline.adapt(inputs)))
            for inputs in _batches(job, task).tracked(job.reporter, "Scoring")
        )
    if job.config.similarity.enabled:
        with job.reporter.phase("similarity"):
            metrics |= answers.similarity(job, task, model, baseline)
    return metrics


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
