"""The evaluate stage for a model that generates text. It has one model open at a time."""

from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np

from runner.core.memory import free_unused_models
from runner.data.batching import Batches, Stream
from runner.job import Job
from runner.plugins import Inputs, Metric
from runner.records.result import Metrics
from runner.runtime.openvino import Runtime
from runner.stages.evaluate import Evaluate, OpenEngine
from runner.tasks.text_generation import perplexity, similarity
from runner.tasks.text_generation.predictor import Generator
from runner.tasks.text_generation.speed import warm_up
from runner.tasks.text_generation.task import TextGeneration

QUALITY_ENDINGS = ("", "_drop", "_drop_low", "_drop_high")


class EvaluateGeneration(Evaluate):
    most_measured_rows = 8  # these rows are long

    def preflight(self, job: Job) -> None:
        if job.config.similarity.enabled:
            similarity.check(job, _generator(job))
        if job.config.evaluation.tasks:
            from runner.tasks.text_generation.lm_eval import scores

            scores.check(job)

    def score(self, job: Job, model: OpenEngine, baseline: OpenEngine) -> Metrics:
        with job.reporter.phase("baseline_outputs"):
            stored, answers = self._baseline_outputs(job, baseline)
        free_unused_models()
        metrics = self._compare_with(job, _warmed_up(job, model), stored, answers)
        if job.config.evaluation.tasks:
            from runner.tasks.text_generation.lm_eval import scores

            free_unused_models()
            with job.reporter.phase("tasks"):
                metrics |= scores.score(job)
        return metrics

    def choose_quality(self, job: Job, metrics: Metrics) -> Metric:
        if not job.config.evaluation.task_is_quality:
            return super().choose_quality(job, metrics)
        name = str(job.config.evaluation.metric)
        metrics["baseline_quality"] = metrics[f"baseline_{name}"]
        for ending in QUALITY_ENDINGS:
            metrics.pop(f"quality{ending}", None)
            if name + ending in metrics:
                metrics[f"quality{ending}"] = metrics[name + ending]
        return Metric(name, greater_is_better=job.task_metrics[name])

    def _batches(self, job: Job, label: str) -> Stream:
        batches = Batches(job.predictor, job.model.eval_examples, self.batch_size(job))
        return batches.tracked(job.reporter, label)

    def _baseline_outputs(
        self, job: Job, open_baseline: OpenEngine
    ) -> tuple[Path, list[str] | None]:
        """Returns the folder of the baseline's reduced logits, and its answers if wanted."""
        baseline = cache(lambda: _warmed_up(job, open_baseline))

        def store(folder: Path) -> None:
            for number, inputs in enumerate(self._batches(job, "Scoring the baseline")):
                reduced = perplexity.reduce_baseline(inputs, _logits(job, baseline(), inputs))
                np.save(folder / f"{number}.npy", reduced)

        folder = self.stored_baseline(job, store)
        if not job.config.similarity.enabled:
            return folder, None
        return folder, similarity.baseline_answers(job, _generator(job), baseline)

    def _compare_with(
        self, job: Job, engine: Any, stored: Path, answers: list[str] | None
    ) -> Metrics:
        if isinstance(engine, Runtime):
            job.reporter.facts(engine.shortcuts())
        with job.reporter.phase("perplexity"):
            metrics = perplexity.compare(
                (inputs, _logits(job, engine, inputs), np.load(stored / f"{number}.npy"))
                for number, inputs in enumerate(self._batches(job, "Scoring"))
            )
        cast(TextGeneration, job.task).warn_of_defects(metrics)
        if answers is not None:
            with job.reporter.phase("similarity"):
                metrics |= similarity.similarity(job, _generator(job), engine, answers)
        return metrics


def _generator(job: Job) -> Generator:
    return cast(Generator, job.predictor)


def _warmed_up(job: Job, open_engine: OpenEngine) -> Any:
    engine = open_engine()
    warm_up(job.predictor, engine)
    return engine


def _logits(job: Job, engine: Any, inputs: Inputs) -> np.ndarray:
    return np.asarray(job.predictor.read_outputs(engine.infer(engine.adapt(inputs)), inputs))
