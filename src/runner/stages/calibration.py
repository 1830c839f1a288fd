"""The training rows on which algorithms calibrate, for the two stages that run algorithms."""

from collections.abc import Iterable
from typing import Any

from runner import digests
from runner.data.sampling import sample
from runner.job import Job
from runner.plugins import Algorithm, Example, Inputs
from runner.training.batching import unpadded_batches

FEW_ROWS = 10


def key(job: Job, algorithms: Iterable[Algorithm]) -> Any:
    if examples := _examples(job, algorithms):
        code = digests.of_code(__name__, "runner.training.batching")
        return [digests.of_examples(examples), job.config.calibration.batch_size, code]
    return None


def batches(job: Job, algorithms: Iterable[Algorithm]) -> list[Inputs]:
    examples = _examples(job, algorithms)
    if 0 < len(examples) < FEW_ROWS:
        job.reporter.warn(
            f"Calibration has only {len(examples)} row(s), so its ranges may not hold on "
            "others. Give more training rows, or raise calibration.samples."
        )
    # Padding would count in the activations' statistics.
    lengths = [example.length for example in examples]
    return [
        job.task.collate([examples[row] for row in rows])
        for rows in unpadded_batches(lengths, job.config.calibration.batch_size)
    ]


def _examples(job: Job, algorithms: Iterable[Algorithm]) -> list[Example]:
    wanted = [
        algorithm.calibration_samples() or job.config.calibration.samples
        for algorithm in algorithms
        if algorithm.needs_calibration
    ]
    return sample(job.task.train_examples, max(wanted, default=0), job.config.seed)
