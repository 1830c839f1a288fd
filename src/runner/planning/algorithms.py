"""Reads Hydra's `algorithm` section into the chosen algorithms, each with all its settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.config import parse
from runner.core.errors import UserError, suggest
from runner.plugins import registry

Chosen = dict[str, dict[str, Any]]
USUAL_LEARNING_RATE = 1.2e-4


def algorithm_settings(section: Mapping[str, Any], overrides: Sequence[str], cwd: Path) -> Chosen:
    typed = {override.partition("=")[0].lstrip("+") for override in overrides}
    listed = {name: _checked(name, own, cwd) for name, own in _by_owner(section, typed).items()}
    for override in overrides:
        # Two presets of one algorithm merge, and Hydra lets the later one win in silence.
        if override.startswith("algorithm=[") and override.count(",") >= len(listed):
            raise UserError(f"{override} lists one algorithm twice, by its presets. Keep one.")
    chosen: Chosen = {}
    for name, values in listed.items():
        chosen.setdefault(name, values)
        plugin = registry.load("algorithm", name)
        for part, implied in plugin(parse(plugin.Settings, values)).expand(listed).items():
            # A listed algorithm takes the implied settings, but for those that the user gave.
            defaults = _checked(part, {}, cwd)
            given = {
                key: value
                for key, value in listed.get(part, {}).items()
                if value != defaults[key] or {f"algorithm.{key}", f"algorithm.{part}.{key}"} & typed
            }
            chosen[part] = _checked(part, implied | given, cwd)
    return chosen


def automatic_learning_rate(chosen: Chosen) -> float:
    """Returns the lowest learning rate that one of the algorithms asks for."""
    plugins = {name: registry.load("algorithm", name) for name in chosen}
    algorithms = (plugin(parse(plugin.Settings, chosen[name])) for name, plugin in plugins.items())
    rates = (algorithm.learning_rate(chosen) for algorithm in algorithms)
    return min(filter(None, rates), default=USUAL_LEARNING_RATE)


def absolute_if_local(name: str, cwd: Path) -> str:
    """Leaves a hub id as it is."""
    path = (cwd / Path(name).expanduser()).resolve()
    return str(path) if name.startswith((".", "/", "~")) or path.exists() else name


def _checked(name: str, values: Mapping[str, Any], cwd: Path) -> dict[str, Any]:
    plugin = registry.load("algorithm", name)
    settings = parse(plugin.Settings, values, f"algorithm.{name}").model_dump(mode="json")
    local = {key: absolute_if_local(settings[key], cwd) for key in plugin.paths if settings[key]}
    return dict(settings | local)


def _by_owner(section: Mapping[str, Any], typed: set[str]) -> Chosen:
    """Moves each `algorithm.KEY` to the one chosen algorithm that has that key."""
    installed = registry.names("algorithm")
    chosen = {name: values for name, values in section.items() if name in installed}
    schemas = {name: registry.load("algorithm", name).Settings for name in chosen}
    for name, values in chosen.items():
        if not isinstance(values, Mapping | None):
            raise UserError(f"algorithm.{name} is a section. Set algorithm.{name}.KEY=VALUE.")
        chosen[name] = dict(values or {})

    for key, value in section.items():
        if key in chosen or (value is None and f"algorithm.{key}" not in typed):
            continue
        owners = [name for name, schema in schemas.items() if key in schema.model_fields]
        if not owners:
            known = {key for schema in schemas.values() for key in schema.model_fields}
            hint = suggest(key, installed if isinstance(value, Mapping) else known)
            raise UserError(f"Unknown key algorithm.{key}. {hint}")
        claiming = [name for name in owners if key in registry.load("algorithm", name).claims]
        owners = claiming or owners
        full_keys = [f"algorithm.{name}.{key}" for name in owners]
        if len(owners) > 1:
            raise UserError(f"algorithm.{key} is ambiguous. Say {' or '.join(full_keys)}.")
        if full_keys[0] in typed:
            raise UserError(f"algorithm.{key} and {full_keys[0]} are one setting. Give just one.")
        chosen[owners[0]][key] = value

    if not chosen:
        raise UserError("No algorithm is chosen. To measure the baseline, say algorithm=none.")
    return chosen
