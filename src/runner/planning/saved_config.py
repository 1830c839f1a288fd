"""The config for a command that takes saved models, with the settings that their jobs used."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.core.errors import UserError
from runner.planning.compose import compose_values


def split_arguments(arguments: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Returns the paths and the overrides. A path that exists may have an equals sign."""
    overrides = [one for one in arguments if "=" in one and not os.path.exists(one)]  # noqa: PTH110 (Path raises on a long name)
    return [Path(one) for one in arguments if one not in overrides], overrides


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def compose_for_saved(overrides: Sequence[str], taken: Sequence[str]) -> dict[str, Any]:
    """`taken` has the keys that the command takes. One that ends in a dot is a whole section."""
    sections = tuple(key for key in taken if key.endswith("."))
    for key in map(key_of, overrides):
        if key not in taken and not key.startswith(sections):
            listed = ", ".join(f"{one}*" if one in sections else one for one in taken)
            raise UserError(f"This command has no setting {key}. It takes {listed}.")
    return compose_values(["model=custom", "algorithm=none", *overrides])


def with_settings(values: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy with these dotted keys set. Unlike an override, a value is never parsed."""
    changed = dict(values)
    for key, value in settings.items():
        section, _, name = key.partition(".")
        changed[section] = {**changed[section], name: value} if name else value
    return changed
