"""Finds plugins by name. The built-in ones are entry points too, imported only when used."""

from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any, Literal, get_args

from runner.core.errors import UserError, suggest

Kind = Literal["stage", "task", "algorithm", "backend", "family"]
GROUPS: dict[Kind, str] = {kind: f"{kind}s".replace("ys", "ies") for kind in get_args(Kind)}


@cache
def _installed(kind: Kind) -> EntryPoints:
    return entry_points(group=f"runner.{GROUPS[kind]}")


def names(kind: Kind) -> list[str]:
    return sorted(_installed(kind).names)


def family(model_type: str) -> Any:
    """Returns the `Family` that describes this model type, or None."""
    return load("family", model_type) if model_type in names("family") else None


def is_built_in(kind: Kind, name: str) -> bool:
    found = _installed(kind).select(name=name)
    return bool(found) and all(map(_is_ours, found))


def _is_ours(point: EntryPoint) -> bool:
    return point.module.startswith("runner.")


def packages() -> set[str]:
    """Returns the packages that register a plugin."""
    points = (point for kind in GROUPS for point in _installed(kind))
    return {point.module.partition(".")[0] for point in points}


def load(kind: Kind, name: str) -> Any:
    found = _installed(kind).select(name=name)
    if not found:
        raise UserError(f"No {kind} named {name!r} is installed. {suggest(name, names(kind))}")
    if kind == "task":  # a package keeps its task when a later release has one of that name
        outside = EntryPoints(point for point in found if not _is_ours(point))
        found = outside or found
    if len(targets := sorted({point.value for point in found})) > 1:
        raise UserError(
            f"Several packages register the {kind} {name!r}: {', '.join(targets)}. "
            "Uninstall all but one."
        )
    try:
        return found[name].load()
    except (ImportError, AttributeError, SyntaxError) as error:
        raise UserError(
            f"The {kind} {name!r} is registered as {targets[0]}, which cannot be loaded: {error}. "
            "Repair or uninstall its package."
        ) from error
