"""Finds a checkpoint that does not load, is misread or does not export, before any training."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.backends.tracing import require_optimum_exporter
from runner.core import digests
from runner.core.errors import UnsupportedError, UserError
from runner.core.files import scratch_folder
from runner.core.memory import free_unused_models
from runner.job import Job, cache_key
from runner.measure import parity
from runner.networks.calling import logits
from runner.plugins import Checkpoint, Task

KNOWN_TO_EXPORT = (
    "bert",
    "distilbert",
    "mpnet",
    "roberta",
    "swin",
    "vit",
    "wav2vec2",
    "xlm-roberta",
)


def check_model(job: Job, checkpoint: Checkpoint, task: Task, backends: set[str]) -> None:
    def check(_: Path) -> None:
        network: Any = task.load_network()
        if job.backend.conversion.generates:  # exporting a language model takes minutes
            require_optimum_exporter(network.config, task.export_task)
        elif checkpoint.model_type not in KNOWN_TO_EXPORT:
            job.reporter.progress("Trying the export", 0, None)
            for backend in sorted(backends):
                _try_export(job, checkpoint, task, backend, network)

    shaped_by = [
        [checkpoint.digest, checkpoint.allows_unused_weights, task.labels, task.needs_new_head],
        [sorted(backends), job.config.gate.export_tolerance],
        digests.of_code(check, task, job.backend),
    ]
    _check_once(job, cache_key("preflight", shaped_by), check)


def check_source(job: Job) -> None:
    """Compares the baseline with the same checkpoint in its own library, on a few real rows."""
    checkpoint, task, config = job.baseline_checkpoint, job.baseline_task, job.config

    def check(_: Path) -> None:
        job.reporter.progress("Comparing the baseline with its own library", 0, None)
        task.check_source()
        free_unused_models()

    shaped_by = [
        [checkpoint.digest, task.labels, task.needs_new_head, config.lengths],
        [config.model.query_prompt, config.model.document_prompt, task.usual_role],
        digests.of_code(check, task),
    ]
    _check_once(job, cache_key("source_check", shaped_by), check)


def _check_once(job: Job, key: str, check: Callable[[Path], None]) -> None:
    if not job.config.dry_run:
        job.cache.fetch(key, check)
    elif not job.cache.has(key):
        check(job.folder)  # a dry run leaves nothing in the cache


def _try_export(job: Job, checkpoint: Checkpoint, task: Task, name: str, network: Any) -> None:
    backend, probes = job.open_backend(name, task), parity.probes(task)
    outputs = (logits(network, inputs, task.output_names) for inputs in probes)
    expected = parity.condensed(task, probes, outputs)
    with scratch_folder(job.folder) as scratch:
        try:
            backend.convert(network, scratch)
            found = parity.condensed(task, probes, backend.logits(backend.load(scratch), probes))
            gap = parity.Gap.between(expected, found)
        except (UserError, OSError):
            raise
        except Exception as error:
            problem = " ".join(str(error).split())[:300].rstrip(".")
        else:
            if gap.relative <= gap.tolerance(job.config.gate):
                return
            problem = f"the logits are then off by {gap.relative:.2g} of the largest"
    advice = "Choose another model." if name == "openvino" else "Say backend=openvino."
    raise UnsupportedError(
        f"{checkpoint.name}, a {checkpoint.model_type} model, cannot be exported on the {name} "
        f"backend: {problem}. {advice}"
    )
