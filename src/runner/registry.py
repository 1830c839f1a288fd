"""Name -> plugin. The built-in plugins are entry points too, imported only when used."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any, Literal

from runner.errors import UserError, suggest

Kind = Literal["stage", "task", "algorithm", "backend"]


@cache
def _installed(kind: Kind) -> EntryPoints:
    return entry_points(group=f"runner.{kind}s")


def names(kind: Kind) -> list[str]:
    return sorted(_installed(kind).names)


def load(kind: Kind, name: str) -> Any:
    found = _installed(kind).select(name=name)
    if not found:
        raise UserError(f"No {kind} named {name!r} is installed. {suggest(name, names(kind))}")
    if len(targets := sorted({point.value for point in found})) > 1:
        raise UserError(
            f"Several packages register the {kind} {name!r}: {', '.join(targets)}. "
            "Uninstall all but one."
        )
    return found[name].load()
