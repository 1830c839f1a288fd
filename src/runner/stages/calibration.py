"""The training rows on which algorithms calibrate and tune, for the stages that run algorithms."""

import random
from collections.abc import Collection
from typing import Any

import numpy as np

from runner.core import digests
from runner.data.sampling import sample
from runner.job import Job
from runner.plugins import UNLABELLED, Algorithm, Example, Tuning
from runner.stages.rows import Batches

FEW_ROWS = 10
TUNING_BATCH_SIZE = 8


def rows_wanted(job: Job, algorithms: Collection[Algorithm]) -> tuple[int, int]:
    """For calibration, and for tuning."""
    samples = job.config.calibration.samples
    usual = job.task.calibration_samples if samples == "auto" else samples
    calibration = (
        algorithm.calibration_samples() or usual
        for algorithm in algorithms
        if algorithm.needs_calibration
    )
    tuning = (algorithm.tuning_samples() for algorithm in algorithms)
    return max(calibration, default=0), max(tuning, default=0)


def key(job: Job, algorithms: Collection[Algorithm]) -> Any:
    if any(both := _examples(job, algorithms)):
        return [*map(digests.of_examples, both), job.config.calibration.batch_size]
    return None


def batches(job: Job, algorithms: Collection[Algorithm]) -> Batches:
    examples, _ = _examples(job, algorithms)
    if 0 < len(examples) < FEW_ROWS:
        job.reporter.warn(
            f"Calibration has only {len(examples)} row(s), so its ranges may not hold on "
            "others. Give more training rows, or raise calibration.samples."
        )
    return Batches(job.task, examples, job.config.calibration.batch_size)


def tuning(job: Job, algorithms: Collection[Algorithm]) -> Tuning:
    _, examples = _examples(job, algorithms)
    labelled = [example for example in examples if example.label != UNLABELLED]
    examples = labelled or examples
    rows = Batches(job.task, examples, TUNING_BATCH_SIZE)

    def logits(model: Any) -> np.ndarray:
        return rows.in_order(job.backend.logits(model, rows.tracked(job.reporter, "Tuning")))

    def drop(found: np.ndarray, reference: np.ndarray) -> float:
        predicted, expected = found.argmax(-1), reference.argmax(-1)
        if not labelled:
            return float(np.mean(predicted != expected))
        labels = np.array([example.label for example in examples])
        return int(np.sum(expected == labels) - np.sum(predicted == labels)) / len(labels)

    return Tuning(len(examples), rows, logits, drop)


def _examples(job: Job, algorithms: Collection[Algorithm]) -> tuple[list[Example], list[Example]]:
    for_calibration, for_tuning = rows_wanted(job, algorithms)
    if not (for_calibration or for_tuning):
        return [], []
    examples, seed = job.task.train_examples, job.config.seed
    calibration = sample(range(len(examples)), for_calibration, seed)
    # Rows that calibration has not seen come first.
    others = sorted(set(range(len(examples))) - set(calibration))
    random.Random(seed).shuffle(others)
    chosen = sorted(
        [*others, *sample(calibration, max(for_tuning - len(others), 0), seed)][:for_tuning]
    )
    return [examples[row] for row in calibration], [examples[row] for row in chosen]
