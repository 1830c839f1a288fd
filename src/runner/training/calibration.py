"""The training rows on which algorithms calibrate and tune, for the stages that run algorithms."""

import random
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.core import digests
from runner.data.batching import Batches
from runner.data.sampling import sample
from runner.measure.quality import Paired, chosen_metric
from runner.plugins import Algorithm, Example, Predictions, Tuning
from runner.plugins.example import has_labels
from runner.training.held_out import set_aside

if TYPE_CHECKING:
    from runner.job import Job

FEW_ROWS = 10
TUNING_BATCH_SIZE = 8


def rows_wanted(job: "Job", algorithms: Collection[Algorithm]) -> tuple[int, int]:
    """Returns how many rows are wanted for calibration, and how many for tuning."""
    samples = job.config.calibration.samples
    usual = job.task.recipes.calibration_samples if samples == "auto" else samples
    calibration = (
        algorithm.calibration_samples() or usual
        for algorithm in algorithms
        if algorithm.needs_calibration
    )
    tuning = (algorithm.tuning_samples() for algorithm in algorithms)
    return max(calibration, default=0), max(tuning, default=0)


def key(job: "Job", algorithms: Collection[Algorithm]) -> Any:
    if any(both := _examples(job, algorithms)):
        metric = job.config.evaluation.metric if both[1] else None
        return [*map(digests.of_examples, both), job.config.calibration.batch_size, metric]
    return None


def batches(job: "Job", algorithms: Collection[Algorithm]) -> Batches:
    examples, _ = _examples(job, algorithms)
    if 0 < len(examples) < FEW_ROWS:
        job.reporter.warn(
            f"Calibration has only {len(examples)} row(s), so its ranges may not hold on "
            "others. Give more training rows, or raise calibration.samples.",
            "few_rows",
        )
    return Batches(job.predictor, examples, job.config.calibration.batch_size)


def tuning(job: "Job", algorithms: Collection[Algorithm]) -> Tuning:
    _, examples = _examples(job, algorithms)
    task, name = job.task, job.config.evaluation.metric
    examples = [example for example in examples if example.is_labelled] or examples
    rows = Batches(job.predictor, examples, TUNING_BATCH_SIZE)
    by_labels = has_labels(examples)
    metric = chosen_metric(task, name, by_labels=by_labels)

    def logits(model: Any) -> np.ndarray:
        outputs = iter(job.backend.outputs(model, rows.tracked(job.reporter, "Tuning")))
        return rows.run(lambda inputs: next(outputs))

    def drop(found: np.ndarray, reference: np.ndarray) -> float:
        predictions = Predictions.by_row(task, found, reference, examples, by_labels=by_labels)
        return Paired.of(metric, predictions).drop()

    return Tuning(len(examples), rows, logits, drop)


def _examples(job: "Job", algorithms: Collection[Algorithm]) -> tuple[list[Example], list[Example]]:
    for_calibration, for_tuning = rows_wanted(job, algorithms)
    if not (for_calibration or for_tuning):
        return [], []
    examples, seed = job.model.train_examples, job.config.seed
    usable = sorted(set(range(len(examples))) - set(set_aside(job).rows))
    calibration = sample(usable, for_calibration, seed)
    # Rows that calibration has not seen come first.
    others = sorted(set(usable) - set(calibration))
    random.Random(seed).shuffle(others)
    others += sample(calibration, max(for_tuning - len(others), 0), seed)
    chosen = sorted(others[:for_tuning])
    return [examples[row] for row in calibration], [examples[row] for row in chosen]
