"""Takes a torch network to a backend's form, and measures how faithfully."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from runner.core import digests, hardware
from runner.core.memory import free_unused_models
from runner.job import Job
from runner.measure import parity
from runner.networks.calling import network_outputs
from runner.networks.store import count_parameters
from runner.plugins import Backend, Stage, TaskModel
from runner.records.result import Metrics


class Convert(Stage):
    """The trained network, in the form that the chosen backend compresses."""

    inputs: ClassVar[tuple[str, ...]] = ("baseline", "train")

    def settings(self, job: Job) -> Mapping[str, Any]:
        return {
            "backend": digests.of_code(self.backend(job)),
            "probes": parity.Probes(self.model(job), real=self.is_quantized(job)).digest(),
            "stateful": self.backend(job).conversion.stateful,
            "cpu": hardware.cpu_identity(),
        }

    def model(self, job: Job) -> TaskModel:
        return job.model

    def backend(self, job: Job) -> Backend:
        return job.backend

    def is_quantized(self, job: Job) -> bool:
        return any(algorithm.rounds_activations for algorithm in job.plan.training.values())

    def run(self, job: Job, output: Path) -> Metrics:
        network, backend = job.load_network(*self.inputs), self.backend(job)
        model, quantized = self.model(job), self.is_quantized(job)
        probes = parity.Probes(model, real=quantized)
        names = model.predictor.output_names
        expected = probes.comparable(network_outputs(network, one, names) for one in probes.batches)
        # Replaced by the trained network's count, if there is one.
        metrics: Metrics = {"parameters": count_parameters(network)}
        backend.convert(network, output)
        del network
        free_unused_models()

        found = probes.comparable(backend.outputs(backend.load(output), probes.batches))
        parity.save_gaps([parity.Gap.between(expected, found, quantized)], output)
        parity.save_expected(found, output)
        return metrics
