"""Applies the algorithms that do not train, in the order in which they were listed."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from runner import digests, hardware
from runner.data.text import sample
from runner.events import Reporter
from runner.job import Job
from runner.measure import parity
from runner.plugins import Compression, Example, Stage
from runner.result import Metrics
from runner.training.batching import unpadded_batches

FEW_CALIBRATION_ROWS = 10


class Compress(Stage):
    inputs = ("baseline_export", "convert")

    def settings(self, job: Job) -> Mapping[str, Any]:
        return {
            "algorithms": [
                [name, job.config.algorithm[name], digests.of_plugin(algorithm)]
                for name, algorithm in job.plan.post_training.items()
            ],
            "calibration": digests.of_examples(_calibration_examples(job)),
            "batch_size": job.config.calibration.batch_size,
            "cpu": hardware.cpu_identity(),
            "code": digests.of_code("runner.training.batching"),
        }

    def run(self, job: Job, output: Path) -> Metrics:
        backend, examples = job.backend, _calibration_examples(job)
        if 0 < len(examples) < FEW_CALIBRATION_ROWS:
            job.reporter.warn(
                f"Calibration has only {len(examples)} row(s), so its ranges may not hold on "
                "others. Give more training rows, or raise calibration.samples."
            )
        # Padding would count in the activations' statistics.
        batches = unpadded_batches(
            [example.length for example in examples], job.config.calibration.batch_size
        )
        inputs = [job.task.collate([examples[row] for row in rows]) for rows in batches]
        model = backend.load(job.outputs[job.latest(*self.inputs)])
        for name, algorithm in job.plan.post_training.items():
            calibration = Calibration(
                (backend.adapt_inputs(model, batch) for batch in inputs), job.reporter
            )
            compression = Compression(
                job.config.backend.name,
                calibration,
                is_transformer=job.checkpoint.is_transformer,
                reporter=job.reporter,
            )
            with job.reporter.phase(name):
                model = algorithm.apply(model, compression)
        parity.save_expected(backend.logits(model, parity.probes(job.task)), output)
        backend.save(model, output)
        return {}


class Calibration(list[Any]):
    """Batches that move a progress bar each time an algorithm goes through them."""

    def __init__(self, batches: Iterator[Any], reporter: Reporter) -> None:
        super().__init__(batches)
        self._reporter = reporter
        self._passes = 0

    def __iter__(self) -> Iterator[Any]:
        self._passes += 1
        return self._reporter.track(f"Calibrating, pass {self._passes}", self[:])


def _calibration_examples(job: Job) -> Sequence[Example]:
    if not any(algorithm.needs_calibration for algorithm in job.plan.post_training.values()):
        return []
    return sample(job.task.train_examples, job.config.calibration.samples, job.config.seed)
