"""Scores the saved model and the baseline, loaded from disk, on the same rows."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from runner.core import digests, hardware
from runner.core.errors import UserError
from runner.data.batching import Batches
from runner.data.sampling import sample
from runner.job import Job
from runner.measure import engines
from runner.measure.changes import record_changes
from runner.measure.defects import warn_of_defects
from runner.measure.quality import chosen_metric, compare
from runner.plugins import Comparison, Engine, Example, Measurement, Metric, Stage, TaskModel
from runner.records.facts import Facts
from runner.records.result import Metrics

LOGITS_FILE = "logits.npy"
OpenEngine = Callable[[], Engine]


class Evaluate(Stage):
    inputs = ("baseline_export", "export")
    most_measured_rows = sys.maxsize  # that an algorithm's own measurement may ask for
    _comparison: Comparison | None = None

    def preflight(self, job: Job) -> None:
        if (name := job.config.evaluation.metric) and not job.task.is_labelled:
            raise UserError(f"evaluation.metric={name} needs labelled evaluation rows. Add labels.")
        if job.config.evaluation.threshold and not job.task.comparison_class.takes_threshold:
            raise UserError(
                "evaluation.threshold is for classifiers that give a row one class, and this "
                f"job's task is {job.task_name}. Unset it."
            )

    def run(self, job: Job, output: Path) -> Metrics:
        task, config = job.task, job.config
        settings = engines.baseline_scoring_settings(job)

        def open_model() -> Engine:
            engine = engines.open_model(job, engines.model_scoring_settings(job))
            job.reporter.facts(
                Facts(
                    engine=config.runtime.engine,
                    runtime_device=config.runtime.device,
                    precision=engine.precision,
                    threads=engine.threads,
                )
            )
            return engine

        def some_batches(limit: int) -> Batches:
            count = min(limit, self.most_measured_rows)
            return Batches(job.predictor, sample(job.model.eval_examples, count, config.seed), 1)

        metrics = self.score(job, open_model, partial(engines.open_baseline, job, settings))
        if (is_early := engines.early_rows(job)) is not None:
            metrics["early_share"] = float(is_early.mean())
        job.task_metrics |= {one.name: one.greater_is_better for one in task.quality_metrics}
        quality = self.choose_quality(job, metrics)
        job.task_metrics[quality.name] = quality.greater_is_better
        described = {"name": quality.name, "greater_is_better": quality.greater_is_better}
        job.reporter.send({"kind": "quality_metric", "values": described})
        job.reporter.facts(Facts(task_metrics=job.task_metrics, unit_name=task.unit_name))
        every_metric = (*task.quality_metrics, task.likeness_metric)
        if error_rates := sorted({one.name for one in every_metric if one.is_error_rate}):
            job.reporter.facts(Facts(error_rates=error_rates))
        for algorithm in job.plan.algorithms.values():
            known = job.metrics | metrics
            metrics |= algorithm.measure(
                Measurement(job.folder, config, known, job.reporter, some_batches)
            )
        if self._comparison:
            record_changes(job, self._comparison)
            if findings := self._comparison.findings(job.metrics | metrics):
                job.reporter.facts(Facts(findings=findings))
        return metrics

    def choose_quality(self, job: Job, metrics: Metrics) -> Metric:
        """Returns the metric that is the quality. It may add that metric's values."""
        return chosen_metric(job.task, job.config.evaluation.metric, by_labels=job.task.is_labelled)

    def score(self, job: Job, model: OpenEngine, baseline: OpenEngine) -> Metrics:
        """Each engine is opened only while it is needed."""
        logits = baseline_logits = self.baseline_logits(job, job.baseline.eval_examples, baseline)
        engine = model()
        if not engines.is_the_baseline(job):
            logits = self._logits(job, job.model, engine, "Scoring")
        comparison = job.task.comparison_class(job.model, job.baseline, logits, baseline_logits)
        self._comparison = comparison
        warn_of_defects(job, comparison)
        return compare(comparison, self.choose_quality(job, {})) | comparison.further_metrics()

    def baseline_logits(
        self, job: Job, examples: Sequence[Example], baseline: OpenEngine | None = None
    ) -> np.ndarray:
        """Returns the baseline's logits for these rows, which are computed once."""
        settings = engines.baseline_scoring_settings(job)
        open_engine = baseline or partial(engines.open_baseline, job, settings)

        def score_baseline(folder: Path) -> None:
            size, progress = self.batch_size(job), (job.reporter, "Scoring the baseline")
            logits = job.baseline.predictor.logits(open_engine(), examples, size, progress)
            np.save(folder / LOGITS_FILE, logits)

        folder = self.stored_baseline(job, score_baseline, examples)
        return np.asarray(np.load(folder / LOGITS_FILE))

    def stored_baseline(
        self, job: Job, write: Callable[[Path], None], examples: Sequence[Example] | None = None
    ) -> Path:
        """Returns the cached folder of the baseline's outputs, by default for evaluation."""
        rows = job.baseline.eval_examples if examples is None else examples
        shaped_by = {
            "model": job.keys["baseline_export"],
            "predictor": digests.of_code(job.baseline.predictor),
            "examples": digests.of_examples(rows),
            "batch_size": job.config.data.eval_batch_size,
            "runtime": engines.baseline_scoring_settings(job).model_dump(),
            "cpu": hardware.cpu_identity(),
        }
        return job.stored("baseline_logits", shaped_by, write)

    def batch_size(self, job: Job) -> int:
        size = job.config.data.eval_batch_size
        return job.predictor.batch_size if size == "auto" else size

    def _logits(self, job: Job, model: TaskModel, engine: Engine, label: str) -> np.ndarray:
        progress = (job.reporter, label)
        return model.predictor.logits(engine, model.eval_examples, self.batch_size(job), progress)
