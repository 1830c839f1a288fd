"""Finds weights that do not load and models that do not export, before any training."""

import tempfile
from pathlib import Path
from typing import Any

from runner.core import digests
from runner.core.errors import UnsupportedError, UserError
from runner.job import Job, cache_key
from runner.measure import parity
from runner.models.checkpoint import Checkpoint
from runner.models.families import FAMILIES
from runner.plugins import GenerativeTask, Task
from runner.stages.gate import export_tolerance


def check_models(job: Job, *, trains: bool) -> None:
    """A job that does not train loads and exports its model first anyway."""
    if not (trains or job.config.dry_run):
        return
    backend = job.config.backend.name
    if job.task is not job.baseline_task:
        _check(job, job.baseline_checkpoint, job.baseline_task, {"openvino"})
    _check(job, job.checkpoint, job.task, {"openvino", backend})


def _check(job: Job, checkpoint: Checkpoint, task: Task, backends: set[str]) -> None:
    def check(_: Path) -> None:
        network: Any = task.load_network()
        if isinstance(task, GenerativeTask):  # exporting one takes minutes
            from runner.backends.tracing import require_optimum_exporter

            require_optimum_exporter(network.config, task.export_task)
        elif checkpoint.model_type not in FAMILIES:  # the tests export these on every backend
            job.reporter.progress("Trying the export", 0, None)
            for backend in sorted(backends):
                _try_export(job, checkpoint, task, backend, network)

    shaped_by = [
        [checkpoint.digest, checkpoint.allows_unused_weights, task.labels, task.needs_new_head],
        [sorted(backends), job.config.gate.export_tolerance],
        digests.of_code(check, task, job.backend),
    ]
    key = cache_key("preflight", shaped_by)
    if not job.config.dry_run:
        job.cache.fetch(key, check)
    elif not job.cache.has(key):
        check(job.folder)  # a dry run leaves nothing in the cache


def _try_export(job: Job, checkpoint: Checkpoint, task: Task, name: str, network: Any) -> None:
    from runner.models.networks import logits

    backend, probes = job.open_backend(name, task), parity.probes(task)
    expected = [logits(network, inputs) for inputs in probes]
    with tempfile.TemporaryDirectory(prefix=".scratch-", dir=job.folder) as scratch:
        try:
            backend.convert(network, Path(scratch))
            gap = parity.Gap.between(expected, backend.logits(backend.load(Path(scratch)), probes))
        except (UserError, OSError):
            raise
        except Exception as error:
            problem = " ".join(str(error).split())[:300].rstrip(".")
        else:
            if gap.relative <= export_tolerance(job, gap):
                return
            problem = f"the logits are then off by {gap.relative:.2g} of the largest"
    advice = "Choose another model." if name == "openvino" else "Say backend=openvino."
    raise UnsupportedError(
        f"{checkpoint.name}, a {checkpoint.model_type} model, cannot be exported on the {name} "
        f"backend: {problem}. {advice}"
    )
