"""Scores the saved model and the baseline, loaded from disk, on the same rows."""

from pathlib import Path

import numpy as np

from runner import digests, hardware
from runner.data.sampling import sample
from runner.job import Job
from runner.measure.parity import require_finite
from runner.plugins import Engine, Measurement, Stage, Task
from runner.result import Metrics
from runner.stages import engines
from runner.stages.rows import Batches

BATCH_SIZE = 16
LOGITS_FILE = "logits.npy"


class Evaluate(Stage):
    inputs = ("baseline_export", "export")

    def run(self, job: Job, output: Path) -> Metrics:
        def score_baseline(folder: Path) -> None:
            engine = engines.open_baseline(job, job.config.runtime)
            logits = _logits(job, job.baseline_task, engine, "Scoring the baseline")
            np.save(folder / LOGITS_FILE, logits)

        def some_batches(limit: int) -> Batches:
            return Batches(job.task, sample(job.task.eval_examples, limit, job.config.seed), 1)

        shaped_by = {
            "model": job.keys["baseline_export"],
            "examples": digests.of_examples(job.baseline_task.eval_examples),
            "runtime": job.config.runtime.model_dump(),
            "cpu": hardware.cpu_identity(),
            "code": digests.of_code(__name__, "runner.stages.rows", "runner.training.batching"),
        }
        baseline = np.load(job.stored("baseline_logits", shaped_by, score_baseline) / LOGITS_FILE)
        logits = _logits(job, job.task, engines.open_model(job), "Scoring")
        metrics = job.task.score(logits, baseline)
        for algorithm in job.plan.algorithms.values():
            metrics |= algorithm.measure(
                Measurement(job.folder, job.config, dict(metrics), job.reporter, some_batches)
            )
        return metrics


def _logits(job: Job, task: Task, engine: Engine, label: str) -> np.ndarray:
    name = job.config.runtime.engine
    job.reporter.environment(engine=name, precision=engine.precision, threads=engine.threads)
    batches = Batches(task, task.eval_examples, BATCH_SIZE)
    adapted = batches.then(engine.adapt).tracked(job.reporter, label)
    logits = batches.in_order(map(engine.infer, adapted))
    require_finite(logits)
    return logits
