"""The models and the local files that a job reads, found without importing torch."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.checkpoints.adapters import find_adapter
from runner.checkpoints.finding import weight_files
from runner.checkpoints.vision.description import SOURCES
from runner.config import Config
from runner.core import hub
from runner.core.errors import UserError
from runner.planning.algorithms import absolute_if_local
from runner.plugins import registry
from runner.plugins.algorithm import AUTO
from runner.tasks.text_generation.lm_eval.task_files import files_read_by

PLACES = ("output_dir", "cache", "tracking", "search")  # where things go, which shapes no result


def shaping_values(config: Config) -> dict[str, Any]:
    """Returns the settings on which a job's result depends."""
    values = config.model_dump(mode="json", exclude=set(PLACES))
    if config.gate.write_reference:
        del values["gate"]["reference"]
    return values


def local_inputs(config: Config) -> list[Path]:
    """Returns each file and folder that the job may read."""
    texts = [*texts_in(shaping_values(config)), *(name for name, _ in named_models(config))]
    paths = [Path(text) for text in dict.fromkeys(texts) if Path(text).is_absolute()]
    for task in filter(Path.is_absolute, map(Path, config.evaluation.tasks)):
        with suppress(UserError, OSError):  # its job will say what is wrong
            paths += files_read_by(task, Path.cwd())
    return paths


def named_models(config: Config) -> list[tuple[str, str | None]]:
    """Returns the id or folder of each model that the job may load, with its revision."""
    model = config.model
    is_bare = model.source in SOURCES and "/" not in model.id
    models = [(f"{model.source}/{model.id}" if is_bare else model.id, model.revision)]
    for name, settings in config.algorithm.items():
        paths = registry.load("algorithm", name).paths
        named = [key for key in paths if settings[key] not in (None, "", AUTO)]
        models += [(settings[key], settings.get(f"{key}_revision")) for key in named]
    for name, revision in list(models):
        folder = Path(name) if Path(name).is_absolute() else hub.cached_folder(name, revision)
        adapter = find_adapter(folder) if folder and folder.is_dir() else None
        if adapter and adapter.base and not weight_files(adapter.folder):
            models.append((absolute_if_local(adapter.base, Path.cwd()), adapter.base_revision))
    if config.similarity.enabled and _may_generate(config):
        models.append((config.similarity.embedder, None))
    return models


def _may_generate(config: Config) -> bool:
    if config.model.task:
        return registry.load("task", config.model.task).predictor_class.generates
    with suppress(OSError, ValueError, AttributeError):
        saved = json.loads(Path(config.model.id, "config.json").read_bytes())
        return "LM" in str(saved.get("architectures")).replace("MaskedLM", "")
    return True


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)
