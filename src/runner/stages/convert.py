"""Takes a torch network to a backend's form, and measures how faithfully."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from runner.backends.preflight import check_model, check_source
from runner.core import digests, hardware
from runner.core.memory import free_unused_models
from runner.job import Job
from runner.measure import parity
from runner.networks.calling import logits
from runner.networks.store import count_parameters
from runner.plugins import Backend, Stage, Task
from runner.records.result import Metrics


class Convert(Stage):
    """The trained network, in the form that the chosen backend compresses."""

    inputs: ClassVar[tuple[str, ...]] = ("baseline", "train")

    def settings(self, job: Job) -> Mapping[str, Any]:
        return {
            "backend": digests.of_code(self.backend(job)),
            "probes": parity.probes_digest(self.task(job), real=self.is_quantized(job)),
            "stateful": self.backend(job).conversion.stateful,
            "cpu": hardware.cpu_identity(),
        }

    def task(self, job: Job) -> Task:
        return job.task

    def backend(self, job: Job) -> Backend:
        return job.backend

    def is_quantized(self, job: Job) -> bool:
        return any(algorithm.rounds_activations for algorithm in job.plan.training.values())

    def run(self, job: Job, output: Path) -> Metrics:
        network, backend = job.load_network(*self.inputs), self.backend(job)
        task, quantized = self.task(job), self.is_quantized(job)
        probes = parity.probes(task, real=quantized)
        expected = parity.condensed(
            task, probes, (logits(network, one, task.output_names) for one in probes)
        )
        # Replaced by the trained network's count, if there is one.
        metrics: Metrics = {"parameters": count_parameters(network)}
        backend.convert(network, output)
        del network
        free_unused_models()

        found = parity.condensed(task, probes, backend.logits(backend.load(output), probes))
        parity.save_gaps([parity.Gap.between(expected, found, quantized)], output)
        parity.save_expected(found, output)
        return metrics


class BaselineExport(Convert):
    """The baseline as f32 IR, whatever the backend."""

    inputs = ("baseline",)

    def preflight(self, job: Job) -> None:
        check_source(job)
        # A job that does not train loads and exports its model first anyway.
        if job.trains or job.config.dry_run:
            if job.task is not job.baseline_task:
                check_model(job, job.baseline_checkpoint, job.baseline_task, {"openvino"})
            check_model(job, job.checkpoint, job.task, {"openvino", job.config.backend.name})

    def task(self, job: Job) -> Task:
        return job.baseline_task

    def backend(self, job: Job) -> Backend:
        return job.open_backend("openvino", job.baseline_task)

    def is_quantized(self, job: Job) -> bool:
        return False
