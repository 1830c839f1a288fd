"""A digest of all that a job's result depends on, made without importing torch."""

import platform
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from runner.config import Config
from runner.core import digests, hub
from runner.execution.inputs import local_inputs, named_models, shaping_values
from runner.plugins import registry


def fingerprint(config: Config) -> str:
    values = shaping_values(config)
    models = named_models(config)
    commits = [_commit(*named, "model") for named in models if not Path(named[0]).is_absolute()]
    if config.data.id and not Path(config.data.id).is_absolute():
        commits.append(_commit(config.data.id, config.data.revision, "dataset"))
    # Of every plugin, since the task is not known until the checkpoint is opened.
    code = [_of_package(name) for name in sorted(registry.packages())]
    contents = [
        _of_path(path, config.output_dir, config.cache.dir) for path in local_inputs(config)
    ]
    return digests.of_values(values, commits, contents, code, digests.library_versions(), _cpu())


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
