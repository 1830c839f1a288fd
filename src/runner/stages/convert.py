"""Takes a torch network to a backend's form, and measures how faithfully."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from runner import digests, hardware, registry
from runner.job import Job
from runner.measure import parity
from runner.plugins import Algorithm, Backend, Stage, Task
from runner.result import Metrics


class Convert(Stage):
    """The trained network, in the form that the chosen backend compresses."""

    inputs: ClassVar[tuple[str, ...]] = ("baseline", "train")

    def settings(self, job: Job) -> Mapping[str, Any]:
        code = digests.of_code("runner.backends", "runner.measure")
        backend = digests.of_plugin(self.backend(job))
        return {"backend": backend, "code": code, "cpu": hardware.cpu_identity()}

    def task(self, job: Job) -> Task:
        return job.task

    def algorithms(self, job: Job) -> Iterable[Algorithm]:
        return job.plan.training.values()

    def backend(self, job: Job) -> Backend:
        return job.backend

    def run(self, job: Job, output: Path) -> Metrics:
        import torch

        from runner.models.quantizers import is_quantized
        from runner.models.store import count_parameters, load_network

        network = load_network(
            job.outputs[job.latest(*self.inputs)],
            trust_remote_code=job.config.model.trust_remote_code,
        )
        probes = parity.probes(self.task(job))
        with torch.no_grad():
            expected = [
                network(
                    **{name: torch.from_numpy(array) for name, array in inputs.items()}
                ).logits.numpy()
                for inputs in probes
            ]
        backend = self.backend(job)
        backend.convert(network, self.task(job).export_task, output)
        model, quantized = backend.load(output), is_quantized(network)
        found = backend.logits(model, probes)
        ideal = backend.ideal_logits(model, probes) if quantized else found
        gaps = [parity.Gap.between(expected, ideal, crosses_quantizers=quantized)]
        edited = [one.lower(model, job.config.backend.name) for one in self.algorithms(job)]
        if any(edited):
            _save_over(backend, model, output)
            before, found = found, backend.logits(backend.load(output), probes)
            gaps.append(parity.Gap.between(before, found, crosses_quantizers=quantized))
        parity.save_gaps(gaps, output)
        parity.save_expected(found, output)
        # Replaced by the trained network's count, if there is one.
        return {"parameters": count_parameters(network)}


class BaselineExport(Convert):
    """The baseline as f32 IR, whatever the backend."""

    inputs = ("baseline",)

    def backend(self, job: Job) -> Backend:
        return registry.load("backend", "openvino")()

    def task(self, job: Job) -> Task:
        return job.baseline_task

    def algorithms(self, job: Job) -> Iterable[Algorithm]:
        return ()


def _save_over(backend: Backend, model: Any, folder: Path) -> None:
    # Aside, since the model may still be reading from the files that it replaces.
    with tempfile.TemporaryDirectory(dir=folder) as aside:
        backend.save(model, Path(aside))
        for file in Path(aside).iterdir():
            file.replace(folder / file.name)
