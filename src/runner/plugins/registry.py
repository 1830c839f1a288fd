"""Finds plugins by name. The built-in ones are entry points too, imported only when used."""

from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import TYPE_CHECKING, Any, Literal, get_args, overload

from runner.core.errors import UserError, suggest

if TYPE_CHECKING:
    from runner.plugins import Algorithm, Backend, Family, Stage, Structure, Task

Kind = Literal["stage", "task", "algorithm", "backend", "family", "structure"]
GROUPS: dict[Kind, str] = {kind: f"{kind}s".replace("ys", "ies") for kind in get_args(Kind)}
TIMM_VIT_PREFIXES = ("vit_", "deit_", "deit3_")  # all of timm's models have one model type


@cache
def _installed(kind: Kind) -> EntryPoints:
    return entry_points(group=f"runner.{GROUPS[kind]}")


def names(kind: Kind) -> list[str]:
    return sorted(_installed(kind).names)


def family_name(model_type: str, architecture: str = "") -> str:
    """Returns the name under which a model's family would be registered."""
    is_timm_vit = model_type == "timm" and architecture.startswith(TIMM_VIT_PREFIXES)
    return "timm_vit" if is_timm_vit and "timm" not in names("family") else model_type


def family(name: str) -> "Family | None":
    return load("family", name) if name in names("family") else None


def _is_ours(point: EntryPoint) -> bool:
    return point.module.startswith("runner.")


def packages() -> set[str]:
    """Returns the packages that register a plugin."""
    points = (point for kind in GROUPS for point in _installed(kind))
    return {point.module.partition(".")[0] for point in points}


@overload
def load(kind: Literal["task"], name: str) -> type["Task"]: ...
@overload
def load(kind: Literal["algorithm"], name: str) -> type["Algorithm"]: ...
@overload
def load(kind: Literal["backend"], name: str) -> type["Backend"]: ...
@overload
def load(kind: Literal["stage"], name: str) -> type["Stage"]: ...
@overload
def load(kind: Literal["structure"], name: str) -> type["Structure"]: ...
@overload
def load(kind: Literal["family"], name: str) -> "Family": ...
def load(kind: Kind, name: str) -> Any:
    found = _installed(kind).select(name=name)
    if not found:
        raise UserError(f"No {kind} named {name!r} is installed. {suggest(name, names(kind))}")
    if kind in ("task", "family"):  # a package keeps its own when a later release has that name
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
