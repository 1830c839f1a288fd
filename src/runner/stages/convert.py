"""Takes a torch network to a backend's form, and measures how faithfully."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from runner import digests, registry
from runner.job import Job
from runner.measure import parity
from runner.plugins import Backend, Stage
from runner.result import Metrics


class Convert(Stage):
    """The trained network, in the form that the chosen backend compresses."""

    inputs: ClassVar[tuple[str, ...]] = ("baseline", "train")

    def settings(self, job: Job) -> Mapping[str, Any]:
        code = digests.of_code("runner.measure.parity", "runner.measure.runtime")
        return {"backend": digests.of_plugin(self.backend(job)), "code": code}

    def backend(self, job: Job) -> Backend:
        return job.backend

    def run(self, job: Job, output: Path) -> Metrics:
        import torch

        from runner.models.store import count_parameters, load_network

        network = load_network(
            job.outputs[job.latest(*self.inputs)],
            trust_remote_code=job.config.model.trust_remote_code,
        )
        probes = parity.probes(job.task)
        with torch.no_grad():
            expected = [
                network(
                    **{name: torch.from_numpy(array) for name, array in inputs.items()}
                ).logits.numpy()
                for inputs in probes
            ]
        backend = self.backend(job)
        backend.convert(network, job.task.export_task, output)
        parity.Gap.between(expected, backend.logits(backend.load(output), probes)).save(output)
        parity.save_expected(expected, output)
        # Replaced by the trained network's count, if there is one.
        return {"parameters": count_parameters(network)}


class BaselineExport(Convert):
    """The baseline as f32 IR, whatever the backend."""

    inputs = ("baseline",)

    def backend(self, job: Job) -> Backend:
        return registry.load("backend", "openvino")()
