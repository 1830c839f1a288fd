"""The saved model and the baseline, each opened on the runtime that scores and times it."""

import filecmp
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from runner.config import RuntimeConfig
from runner.core import digests
from runner.plugins import Engine
from runner.runtime.early_exit import answered_early
from runner.runtime.openvino import Runtime
from runner.runtime.saved_model import MAIN_GRAPH, SavedModel

if TYPE_CHECKING:
    from runner.job import Job


def baseline_scoring_settings(job: "Job") -> RuntimeConfig:
    settings = job.config.runtime
    is_exact = job.task.scoring.has_exact_baseline and not job.baseline_is_compressed
    return settings.model_copy(update={"precision": "f32"}) if is_exact else settings


def model_scoring_settings(job: "Job") -> RuntimeConfig:
    """An uncompressed model is the baseline, and must not fail a gate against itself."""
    settings = job.config.runtime
    is_exact = job.task.scoring.has_exact_baseline and not job.is_compressed
    return settings.model_copy(update={"precision": "f32"}) if is_exact else settings


def open_model(job: "Job", settings: RuntimeConfig | None = None) -> Engine:
    settings = settings or job.config.runtime
    if settings.engine == "openvino":
        return job.predictor.open(SavedModel(job.ir_folder), settings)
    return job.backend.engine(job.folder / str(job.backend.kept_in), settings)


def open_baseline(job: "Job", settings: RuntimeConfig) -> Engine:
    if settings.engine == "openvino":
        return job.baseline.predictor.open(SavedModel(job.outputs["baseline_export"]), settings)
    if not job.plan.training:
        return job.backend.engine(job.outputs["convert"], settings)
    backend = job.open_backend(job.config.backend.name, job.baseline.predictor)
    shaped_by = {"model": job.keys["baseline_export"], "backend": digests.of_code(backend)}
    folder = job.stored(
        "baseline_convert", shaped_by, lambda to: backend.convert(job.load_network("baseline"), to)
    )
    return backend.engine(folder, settings)


def exact_settings(job: "Job", baseline: Engine) -> RuntimeConfig | None:
    """Returns the settings for a second timing of the baseline in f32, unless this is one."""
    settings = job.config.runtime
    if job.baseline_is_compressed or settings.device != "CPU":
        return None
    # A KV cache is reduced even where the arithmetic is f32.
    reduces_cache = isinstance(baseline, Runtime) and baseline.has_kv_cache
    if baseline.precision == "f32" and (settings.precision == "f32" or not reduces_cache):
        return None
    return settings.model_copy(update={"precision": "f32"})


def is_the_baseline(job: "Job") -> bool:
    """Whether the saved model has the baseline's very bytes, and so needs no second scoring."""
    baseline = job.outputs.get("baseline_export")
    if not baseline or job.config.runtime.engine != "openvino" or job.model is not job.baseline:
        return False
    if model_scoring_settings(job) != baseline_scoring_settings(job):
        return False
    ours, theirs = SavedModel(job.ir_folder).files, SavedModel(baseline).files
    return len(ours) == len(theirs) and all(map(partial(filecmp.cmp, shallow=False), ours, theirs))


def early_rows(job: "Job", *, of_baseline: bool = False) -> np.ndarray | None:
    """Says of each evaluation row whether a first stage answers it. None: there is no cascade."""
    model = job.baseline if of_baseline else job.model
    saved = SavedModel(job.outputs["baseline_export"] if of_baseline else job.ir_folder)
    if job.config.runtime.engine != "openvino" or list(saved.graphs) != [MAIN_GRAPH]:
        return None
    return answered_early(saved.read(), model.predictor, model.eval_examples, job.config.runtime)
