"""Takes a torch network to a backend's form, and measures how faithfully."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from runner import digests, hardware, registry
from runner.job import Job
from runner.measure import parity
from runner.plugins import Backend, Stage, Task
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

    def lower(self, job: Job, model: Any) -> bool:
        """Whether any algorithm edited the model."""
        edited = [one.lower(model, job.config.backend.name) for one in job.plan.training.values()]
        return any(edited)

    def backend(self, job: Job) -> Backend:
        return job.backend

    def run(self, job: Job, output: Path) -> Metrics:
        import torch

        from runner.models.quantizers import is_quantized
        from runner.models.store import count_parameters, load_network
        from runner.training.hooks import to_device

        network = load_network(
            job.outputs[job.latest(*self.inputs)],
            trust_remote_code=job.config.model.trust_remote_code,
        )
        task, backend, quantized = self.task(job), self.backend(job), is_quantized(network)
        probes = parity.real_probes(task) if quantized else parity.probes(task)
        with torch.no_grad():
            cpu = torch.device("cpu")
            expected = [network(**to_device(inputs, cpu)).logits.numpy() for inputs in probes]
        backend.convert(network, task.export_task, output)

        model = backend.load(output)
        found = (backend.ideal_logits if quantized else backend.logits)(model, probes)
        gaps = [parity.Gap.between(expected, found, crosses_quantizers=quantized)]
        if self.lower(job, model):
            before = backend.logits(backend.load(output), probes)
            _save_over(backend, model, output)
            found = backend.logits(backend.load(output), probes)
            gaps.append(parity.Gap.between(before, found, crosses_quantizers=quantized))
        parity.save_gaps(gaps, output)
        if quantized:
            found = backend.logits(backend.load(output), parity.probes(task))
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

    def lower(self, job: Job, model: Any) -> bool:
        return False


def _save_over(backend: Backend, model: Any, folder: Path) -> None:
    # Aside, since the model may still be reading from the files that it replaces.
    with tempfile.TemporaryDirectory(dir=folder) as aside:
        backend.save(model, Path(aside))
        for file in Path(aside).iterdir():
            file.replace(folder / file.name)
