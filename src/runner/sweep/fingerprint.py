"""A digest of all that a job's result depends on, made without importing torch."""

import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from runner.config import Config
from runner.core import digests, hub
from runner.core.errors import UserError
from runner.data.task_files import files_read_by
from runner.models.adapters import find_adapter
from runner.models.checkpoint import weight_files
from runner.models.vision.description import SOURCES
from runner.planning.algorithms import absolute_if_local
from runner.plugins import registry
from runner.plugins.algorithm import AUTO

PLACES = ("output_dir", "cache", "tracking", "search")  # where things go, which shapes no result


def fingerprint(config: Config) -> str:
    values = config.model_dump(mode="json", exclude=set(PLACES))
    if config.gate.write_reference:
        del values["gate"]["reference"]
    models = _models(config)
    commits = [_commit(*named, "model") for named in models if not Path(named[0]).is_absolute()]
    if config.data.id and not Path(config.data.id).is_absolute():
        commits.append(_commit(config.data.id, config.data.revision, "dataset"))
    texts = [*_texts(values), *(name for name, _ in models)]
    local = [path for text in dict.fromkeys(texts) if (path := Path(text)).is_absolute()]
    for task in filter(Path.is_absolute, map(Path, config.evaluation.tasks)):
        with suppress(UserError, OSError):  # its job will say what is wrong
            local += files_read_by(task, Path.cwd())
    # Of every plugin, since the task is not known until the checkpoint is opened.
    code = [_of_package(name) for name in sorted(registry.packages())]
    contents = [_of_path(path, config.output_dir, config.cache.dir) for path in local]
    return digests.of_values(values, commits, contents, code, digests.library_versions(), _cpu())


def _models(config: Config) -> list[tuple[str, str | None]]:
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
        return bool(registry.load("task", config.model.task).generates)
    with suppress(OSError, ValueError, AttributeError):
        saved = json.loads(Path(config.model.id, "config.json").read_bytes())
        return "LM" in str(saved.get("architectures")).replace("MaskedLM", "")
    return True


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _of_path(path: Path, *outputs: Path) -> str:
    files = sorted(_files(path, outputs))
    # Hashed once in a process, for as long as no file's size or times change.
    stamps = ((file, file.stat()) for file in files)
    return _of_files(tuple((file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in stamps))


def _files(path: Path, outputs: tuple[Path, ...]) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and path not in outputs and path.name != "__pycache__":
        for child in path.iterdir():
            if not child.name.startswith("."):
                yield from _files(child, outputs)


@cache
def _of_files(stamps: tuple[tuple[Any, ...], ...]) -> str:
    return digests.of_values([(str(file), digests.of_files([file])) for file, *_ in stamps])


@cache
def _of_package(name: str) -> list[str]:
    spec = find_spec(name)
    places = spec.submodule_search_locations or [str(spec.origin)] if spec else []
    return [_of_path(Path(place)) for place in places]


_commit = cache(hub.current_commit)


@cache
def _cpu() -> list[str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else [platform.processor()]
    return sorted({line for line in lines if line.startswith(("model name", "flags", "Features"))})
