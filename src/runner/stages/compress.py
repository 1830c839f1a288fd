"""Applies the algorithms that do not train, in the order in which they were listed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner import digests, hardware
from runner.events import Tracked
from runner.job import Job
from runner.measure import parity
from runner.plugins import Compression, Stage
from runner.result import Metrics
from runner.stages import calibration


class Compress(Stage):
    inputs = ("baseline_export", "convert")

    def settings(self, job: Job) -> Mapping[str, Any]:
        return {
            "algorithms": [
                [name, job.config.algorithm[name], digests.of_plugin(algorithm), algorithm.digest()]
                for name, algorithm in job.plan.post_training.items()
            ],
            "calibration": calibration.key(job, job.plan.post_training.values()),
            "cpu": hardware.cpu_identity(),
        }

    def run(self, job: Job, output: Path) -> Metrics:
        backend = job.backend
        inputs = calibration.batches(job, job.plan.post_training.values())
        model = backend.load(job.outputs[job.latest(*self.inputs)])
        for name, algorithm in job.plan.post_training.items():
            adapted = (backend.adapt_inputs(model, batch) for batch in inputs)
            compression = Compression(
                job.config.backend.name,
                Tracked("Calibrating", adapted, job.reporter),
                is_transformer=job.checkpoint.is_transformer,
                reporter=job.reporter,
            )
            with job.reporter.phase(name):
                model = algorithm.apply(model, compression)
        parity.save_expected(backend.logits(model, parity.probes(job.task)), output)
        backend.save(model, output)
        return {}
