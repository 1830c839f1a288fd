"""Finds a checkpoint that does not load, is misread or does not export, before any training."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.backends.tracing import require_optimum_exporter
from runner.cache import cache_key
from runner.core import digests
from runner.core.errors import UnsupportedError, UserError
from runner.core.files import scratch_folder
from runner.core.memory import free_unused_models
from runner.measure import parity
from runner.networks.calling import network_outputs
from runner.plugins import TaskModel

if TYPE_CHECKING:
    from runner.job import Job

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


def check_model(job: "Job", model: TaskModel, backends: set[str]) -> None:
    checkpoint, task = model.checkpoint, job.task

    def check(_: Path) -> None:
        network: Any = model.load_network()
        if job.backend.conversion.generates:  # exporting a language model takes minutes
            require_optimum_exporter(network.config, model.predictor.export_task)
        elif checkpoint.model_type not in KNOWN_TO_EXPORT:
            job.reporter.progress("Trying the export", 0, None)
            for backend in sorted(backends):
                _try_export(job, model, backend, network)

    shaped_by = [
        [checkpoint.digest, checkpoint.allows_unused_weights, task.labels, model.needs_new_head],
        [sorted(backends), job.config.gate.export_tolerance],
        digests.of_code(check, task, job.backend),
    ]
    _check_once(job, cache_key("preflight", shaped_by), check)


def check_source(job: "Job") -> None:
    """Compares the baseline with the same checkpoint in its own library, on a few real rows."""
    checkpoint, task, model, config = job.baseline_checkpoint, job.task, job.baseline, job.config

    def check(_: Path) -> None:
        job.reporter.progress("Comparing the baseline with its own library", 0, None)
        model.check_source()
        free_unused_models()

    shaped_by = [
        [checkpoint.digest, task.labels, model.needs_new_head, config.lengths],
        [config.model.query_prompt, config.model.document_prompt, model.usual_role],
        digests.of_code(check, task),
    ]
    _check_once(job, cache_key("source_check", shaped_by), check)


def _check_once(job: "Job", key: str, check: Callable[[Path], None]) -> None:
    if not job.config.dry_run:
        job.cache.fetch(key, check)
    elif not job.cache.has(key):
        check(job.folder)  # a dry run leaves nothing in the cache


def _try_export(job: "Job", model: TaskModel, name: str, network: Any) -> None:
    checkpoint, output_names = model.checkpoint, model.predictor.output_names
    backend, probes = job.open_backend(name, model.predictor), parity.Probes(model)
    expected = probes.comparable(
        network_outputs(network, one, output_names) for one in probes.batches
    )
    with scratch_folder(job.folder) as scratch:
        try:
            backend.convert(network, scratch)
            found = probes.comparable(backend.outputs(backend.load(scratch), probes.batches))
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
