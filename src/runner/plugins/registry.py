"""Name -> plugin. The built-in plugins are entry points too, imported only when used."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any, Literal, get_args

from runner.core.errors import UserError, suggest

Kind = Literal["stage", "task", "algorithm", "backend"]


@cache
def _installed(kind: Kind) -> EntryPoints:
    return entry_points(group=f"runner.{kind}s")


def names(kind: Kind) -> list[str]:
    return sorted(_installed(kind).names)


def packages() -> set[str]:
    """Those that register a plugin."""
    points = (point for kind in get_args(Kind) for point in _installed(kind))
    return {point.module.partition(".")[0] for point in points}


def load(kind: Kind, name: str) -> Any:
    found = _installed(kind).select(name=name)
    if not found:
        raise UserError(f"No {kind} named {name!r} is installed. {suggest(name, names(kind))}")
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
