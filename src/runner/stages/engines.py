"""The saved model and the baseline, each opened on the runtime that scores and times it."""

from pathlib import Path
from typing import Any

from runner.config import RuntimeConfig
from runner.core import digests
from runner.core.result import MODEL_FOLDER
from runner.job import Job
from runner.plugins import Engine


def open_model(job: Job) -> Engine:
    settings = job.config.runtime
    if settings.engine == "openvino":
        return _on_openvino(job.folder / MODEL_FOLDER, settings)
    return job.backend.engine(job.folder / str(job.backend.kept_in), settings)


def open_baseline(job: Job, settings: RuntimeConfig) -> Engine:
    if settings.engine == "openvino":
        return _on_openvino(job.outputs["baseline_export"], settings)
    if not job.plan.training:
        return job.backend.engine(job.outputs["convert"], settings)
    backend = job.open_backend(job.config.backend.name, job.baseline_task)
    shaped_by = {"model": job.keys["baseline_export"], "backend": digests.of_code(backend)}
    folder = job.stored(
        "baseline_convert", shaped_by, lambda to: backend.convert(job.load_network("baseline"), to)
    )
    return backend.engine(folder, settings)


def shortcuts(engine: Engine) -> dict[str, Any]:
    from runner.runtime.openvino import Runtime

    return engine.shortcuts() if isinstance(engine, Runtime) else {}


def _on_openvino(folder: Path, settings: RuntimeConfig) -> Engine:
    from runner.runtime.openvino import Runtime, read_ir

    return Runtime(read_ir(folder), settings)
