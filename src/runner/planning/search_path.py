"""Where Hydra finds YAML besides ours: in installed plugins, and in the user's folders."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from runner.core.errors import UserError
from runner.planning import recipes
from runner.plugins import registry


def conf_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    # An editable install's copy of conf/ goes stale, so a checkout reads its own.
    packaged = package / "conf"
    return packaged if packaged.is_dir() else package.parents[1] / "conf"


def _plugin_folders() -> Iterator[tuple[str, Path]]:
    """Yields each package that registers a plugin, with its conf/ folder if it has one."""
    for package in sorted(registry.packages() - {"runner"}):
        spec = find_spec(package)
        for place in (spec and spec.submodule_search_locations) or ():
            if (folder := Path(place) / "conf").is_dir():
                yield package, folder


class PluginFolders(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for package, folder in _plugin_folders():
            search_path.append(package, f"file://{folder}")


def extend_hydra() -> None:
    if PluginFolders not in Plugins.instance().discover(SearchPathPlugin):
        Plugins.instance().register(PluginFolders)
    recipes.register_options([conf_folder(), *(folder for _, folder in _plugin_folders())])
    OmegaConf.register_new_resolver("runner.help", _help, replace=True)
    OmegaConf.register_new_resolver("runner.lowest", _lowest, replace=True)


def refuse_shadowed_files(hydra: Any) -> None:
    """Refuses a YAML file that Hydra would ignore because another has the same name."""
    seen: dict[Path, Path] = {}
    for source in hydra.runtime.config_sources:
        root = Path(source.path).resolve()
        for file in sorted(root.glob("*/*.yaml")) if source.schema == "file" else ():
            if file.parent.name == recipes.GROUP and file.stem in recipes.registered_names():
                raise UserError(
                    f"{file} has the same name as a built-in option. Rename it. To build on that "
                    f"one, start yours with `defaults: [{file.stem}]`."
                )
            first = seen.setdefault(file.relative_to(root), file)
            if first != file:
                raise UserError(
                    f"{file} would be ignored, since {first} has the same name. Rename it. To "
                    f"build on that one, start yours with `defaults: [{file.stem}]`."
                )


def _help() -> str:
    kinds = registry.GROUPS.items()
    plugins = "\n".join(f"{group}: {', '.join(registry.names(kind))}" for kind, group in kinds)
    return (conf_folder() / "help.txt").read_text("utf-8").replace("$PLUGINS", plugins)


def _lowest(*limits: float | None) -> float | None:
    return min((limit for limit in limits if limit is not None), default=None)
