"""Scores the saved model and the baseline, loaded from disk, on the same rows."""

import filecmp
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runner.core import digests, hardware
from runner.core.errors import UserError
from runner.data.batching import Batches
from runner.data.sampling import sample
from runner.job import Job
from runner.measure import engines
from runner.measure.changes import record_changes
from runner.measure.defects import warn_of_defects
from runner.measure.parity import require_finite
from runner.measure.quality import chosen_metric, compare
from runner.plugins import Engine, Measurement, Stage, Task
from runner.records.result import IR_FILE, Metrics, implied_quality

LOGITS_FILE = "logits.npy"
OpenEngine = Callable[[], Any]


class Evaluate(Stage):
    inputs = ("baseline_export", "export")
    most_measured_rows = sys.maxsize  # that an algorithm's own measurement may ask for
    _logits: tuple[np.ndarray, np.ndarray] | None = None  # the model's and the baseline's

    def preflight(self, job: Job) -> None:
        if (name := job.config.evaluation.metric) and not job.task.has_labels(
            job.task.eval_examples
        ):
            raise UserError(f"evaluation.metric={name} needs labelled evaluation rows. Add labels.")

    def run(self, job: Job, output: Path) -> Metrics:
        task, config = job.task, job.config
        settings = engines.baseline_scoring_settings(job)

        def open_model() -> Engine:
            engine = engines.open_model(job, engines.model_scoring_settings(job))
            job.reporter.environment(
                engine=config.runtime.engine,
                runtime_device=config.runtime.device,
                precision=engine.precision,
                threads=engine.threads,
            )
            return engine

        def some_batches(limit: int) -> Batches:
            count = min(limit, self.most_measured_rows)
            return Batches(task, sample(task.eval_examples, count, config.seed), 1)

        metrics = self.score(job, open_model, partial(engines.open_baseline, job, settings))
        job.task_metrics |= {one.name: one.greater_is_better for one in task.quality_metrics}
        quality = self.choose_quality(job, metrics)
        job.task_metrics |= {quality["name"]: quality["greater_is_better"]} if quality else {}
        job.reporter.environment(quality_metric=quality, task_metrics=job.task_metrics)
        for algorithm in job.plan.algorithms.values():
            known = job.metrics | metrics
            metrics |= algorithm.measure(
                Measurement(job.folder, config, known, job.reporter, some_batches)
            )
        if self._logits:
            record_changes(job, *self._logits)
        job.reporter.environment(unit_name=task.unit_name)
        if findings := task.findings(job.metrics | metrics):
            job.reporter.environment(findings=findings)
        return metrics

    def choose_quality(self, job: Job, metrics: Metrics) -> dict[str, Any] | None:
        """Returns the quality's name and direction, and adds its values where they are missing."""
        task = job.task
        if metric := chosen_metric(task, job.config.evaluation.metric, task.eval_examples):
            return {"name": metric.name, "greater_is_better": metric.greater_is_better}
        quality, implied = implied_quality(metrics)
        metrics |= implied
        return quality

    def score(self, job: Job, model: OpenEngine, baseline: OpenEngine) -> Metrics:
        """Each engine is opened only while it is needed."""

        def score_baseline(folder: Path) -> None:
            logits = _logits(job, job.baseline_task, baseline(), "Scoring the baseline")
            np.save(folder / LOGITS_FILE, logits)

        task, expected = job.task, np.load(stored_baseline(job, score_baseline) / LOGITS_FILE)
        engine = model()
        found = expected if is_the_baseline(job) else _logits(job, task, engine, "Scoring")
        self._logits = found, expected
        metric = chosen_metric(task, job.config.evaluation.metric, task.eval_examples)
        if metric is None:
            return task.score(found, expected)
        warn_of_defects(job, found, expected)
        return compare(task, metric, (found, expected)) | task.score(found, expected)


def is_the_baseline(job: Job) -> bool:
    """Whether the saved file has the baseline's very bytes, and so needs no second scoring."""
    baseline = job.outputs.get("baseline_export")
    if not baseline or job.config.runtime.engine != "openvino":
        return False
    if engines.model_scoring_settings(job) != engines.baseline_scoring_settings(job):
        return False
    files = (IR_FILE, Path(IR_FILE).with_suffix(".bin"))
    is_same_input = job.task is job.baseline_task
    return is_same_input and all(filecmp.cmp(baseline / n, job.ir_folder / n, False) for n in files)


def stored_baseline(job: Job, write: Callable[[Path], None]) -> Path:
    shaped_by = {
        "model": job.keys["baseline_export"],
        "examples": digests.of_examples(job.baseline_task.eval_examples),
        "batch_size": job.config.data.eval_batch_size,
        "runtime": engines.baseline_scoring_settings(job).model_dump(),
        "cpu": hardware.cpu_identity(),
    }
    return job.stored("baseline_logits", shaped_by, write)


def evaluation_batches(job: Job, task: Task) -> Batches:
    size = job.config.data.eval_batch_size
    return Batches(task, task.eval_examples, task.eval_batch_size if size == "auto" else size)


def _logits(job: Job, task: Task, engine: Engine, label: str) -> np.ndarray:
    batches = evaluation_batches(job, task)
    logits = batches.run(lambda inputs: engine.infer(engine.adapt(inputs)), (job.reporter, label))
    require_finite(logits)
    return logits
