"""A digest of all that a job's result depends on, made without importing torch."""

import platform
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from runner import digests, hub, registry
from runner.config import Config

PLACES = ("output_dir", "cache", "tracking", "search")  # where things go, which shapes no result


def fingerprint(config: Config) -> str:
    values = config.model_dump(mode="json", exclude=set(PLACES))
    if config.gate.write_reference:
        del values["gate"]["reference"]
    model = config.model
    hub_ids = [(model.id if "/" in model.id else f"{model.source}/{model.id}", model.revision)]
    for name, settings in config.algorithm.items():
        paths = registry.load("algorithm", name).paths
        hub_ids += [
            (settings[key], settings.get(f"{key}_revision")) for key in paths if settings[key]
        ]
    commits = [_commit(*named, "model") for named in hub_ids if not Path(named[0]).is_absolute()]
    if config.data.id:
        commits.append(_commit(config.data.id, config.data.revision, "dataset"))
    local = [path for text in _texts(values) if (path := Path(text)).is_absolute()]
    plugins = [
        *(registry.load("algorithm", name) for name in config.algorithm),
        *(registry.load("stage", name) for name in config.stages),
        registry.load("backend", config.backend.name),
    ]
    packages = sorted({"runner", *(plugin.__module__.partition(".")[0] for plugin in plugins)})
    code = [_of_package(name) for name in packages]
    contents = [_of_path(path, config.output_dir, config.cache.dir) for path in local]
    return digests.of_values(values, commits, contents, code, digests.library_versions(), _cpu())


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
