"""Gives Hydra the options of `algorithm` that need no YAML file of their own."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from pydantic_core import to_jsonable_python

from runner.core.errors import UserError
from runner.plugins import Algorithm, registry

GROUP = "algorithm"
FLOAT, INT8 = "_float", "_int8"  # a recipe with the second ending also quantizes


def register_options(conf_folders: Iterable[Path]) -> None:
    """Registers each algorithm's defaults, and an int8 twin of each float recipe.

    A YAML file of the same name is used in place of either.
    """
    in_files = {file.stem for folder in conf_folders for file in folder.glob(f"{GROUP}/*.yaml")}
    algorithms: dict[str, type] = {}
    for name in sorted(set(registry.names("algorithm")) - in_files):
        with suppress(UserError):  # a broken plugin must stop only the jobs that use it
            algorithms[name] = registry.load("algorithm", name)
    _register(tuple(algorithms.items()), frozenset(in_files))


@lru_cache(maxsize=1)  # it is done again only if a plugin has been installed or removed
def _register(
    algorithms: tuple[tuple[str, type[Algorithm]], ...], in_files: frozenset[str]
) -> None:
    store = ConfigStore.instance()
    store.repo.pop(GROUP, None)
    for name, algorithm in algorithms:
        store.store(name, _section(name, algorithm), GROUP)
    for twin in (name for name in in_files if name.endswith(FLOAT)):
        if (name := twin.removesuffix(FLOAT) + INT8) not in in_files:
            defaults = [twin, f"/{GROUP}/quantization@{GROUP}", "_self_"]
            store.store(name, {"defaults": defaults}, GROUP, package="_global_")


def registered_names() -> set[str]:
    return {Path(name).stem for name in ConfigStore.instance().repo.get(GROUP, {})}


def _section(name: str, algorithm: type[Algorithm]) -> dict[str, Any]:
    defaults = {}
    for key, field in algorithm.Settings.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        defaults[key] = to_jsonable_python(default)
    for key, source in algorithm.defaults_from.items():
        defaults[key] = f"${{oc.select:{source},{defaults[key]}}}"
    # Each key is declared at the top too, so that Hydra accepts algorithm.KEY.
    return {name: defaults} | dict.fromkeys(defaults)
