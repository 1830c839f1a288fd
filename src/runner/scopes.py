"""Patterns that name a network's operations: by module path, by type, or as NNCF 2.x did."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from runner.core.errors import UserError
from runner.core.events import Reporter

REGEX, TYPE = "{re}", "type:"
ATTENTION = "AttentionProduct"
STAYS_FLOAT, FEATURE_ENCODER = "StaysFloat", "FeatureEncoder"  # as the model's family says
SPELLINGS = {
    "linear": ("addmm",),
    "convolution": ("conv1d", "conv2d", "conv3d", "convolution_mode"),
    "product": ("matmul", "bmm", "baddbmm", "scaled_dot_product_attention"),
    "add": ("iadd", "radd"),
    "mul": ("imul", "rmul"),
}


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _compiles(patterns: list[str]) -> list[str]:
    for pattern in patterns:
        try:
            re.compile(pattern.removeprefix(REGEX) if pattern.startswith(REGEX) else "")
        except re.error as error:
            raise ValueError(f"{pattern} is not a regular expression: {error}") from None
    return patterns


Scopes = Annotated[list[str], BeforeValidator(_as_list), AfterValidator(_compiles)]


@dataclass(frozen=True)
class Operation:
    module: str  # its path
    call: str  # the function and its index within the module: linear_0
    types: frozenset[str]
    legacy_names: tuple[str, ...]  # each that an NNCF 2.x config might use
    node: str  # today's NNCF's name
    # Of a linear layer or an embedding: its weight's name, which tied layers share, and how many
    # of its values make one output or one row.
    weight: str | None = None
    width: int | None = None

    @property
    def function(self) -> str:
        return self.call.rpartition("_")[0]


@dataclass(frozen=True)
class Node:
    """An operation in a backend's graph."""

    name: str  # as NNCF has it
    module: str  # the path of the torch module that it came from
    function: str  # torch's
    is_float: bool = True  # False: it works on masks, indices or sizes, and gets no quantizer


def matches(pattern: str, operation: Operation) -> bool:
    if pattern.startswith(TYPE):
        return pattern.removeprefix(TYPE) in operation.types
    if pattern.startswith(REGEX):
        expression = re.compile(pattern.removeprefix(REGEX))
        return any(map(expression.search, (*operation.legacy_names, operation.module)))
    if "/" in pattern:
        return pattern in operation.legacy_names
    paths = (operation.module, f"{operation.module}.{operation.call}".lstrip("."))
    return any(fnmatchcase(path, glob) for path in paths for glob in (pattern, f"{pattern}.*"))


def is_under(patterns: Iterable[str], operation: Operation) -> bool:
    return any(matches(pattern, operation) for pattern in patterns)


def under(patterns: Iterable[str], operations: Iterable[Operation]) -> list[Operation]:
    patterns = list(patterns)
    return [operation for operation in operations if is_under(patterns, operation)]


def has_attention(operations: Iterable[Operation]) -> bool:
    return any(ATTENTION in operation.types for operation in operations)


def find_nodes(
    chosen: Collection[Operation], operations: Sequence[Operation], nodes: Sequence[Node]
) -> list[str]:
    """Returns the nodes that the chosen operations became, and those that are not float."""
    wanted = {(operation.module, _kind(operation.function)) for operation in chosen}
    whole = {module for module, _ in wanted} - {op.module for op in set(operations) - set(chosen)}
    present = {(node.module, _kind(node.function)) for node in nodes}
    for module, kind in sorted(wanted - present):
        if kind in ("linear", "convolution", "embedding"):
            raise UserError(
                f"The layer {module} cannot be told apart in this backend's graph, so it could "
                "not be left out. Say backend=torch."
            )
    return [
        node.name
        for node in nodes
        if not node.is_float
        or node.module in whole
        or (node.module, _kind(node.function)) in wanted
    ]


def _kind(function: str) -> str:
    """Returns one name for a function that each exporter spells its own way."""
    function = function.strip("_")
    return next((kind for kind, names in SPELLINGS.items() if function in names), function)


def require_matches(
    setting: str,
    patterns: Iterable[str],
    operations: Sequence[Operation],
    lenient: Reporter | None = None,
) -> None:
    """Refuses a pattern that names nothing or, given a reporter, only warns of it."""
    for pattern in patterns:
        if any(matches(pattern, operation) for operation in operations):
            continue
        message = (
            f"The pattern {pattern} in {setting} matches nothing. The nearest names are: "
            f"{', '.join(_near(pattern, operations))}."
        )
        if lenient is None:
            raise UserError(message)
        lenient.warn(message, "scope_unmatched")


def _near(pattern: str, operations: Sequence[Operation]) -> list[str]:
    if pattern.startswith(TYPE):
        names = {TYPE + name for operation in operations for name in operation.types}
    elif pattern.startswith(REGEX):
        pattern = re.sub(r"\W", "", pattern.removeprefix(REGEX))
        legacy = (operation.legacy_names[0] for operation in operations)
        names = {word for name in legacy for word in re.findall(r"\w+", name)}
    elif "/" in pattern:
        # Comparing thousands of long names is slow, so only those of the same call compete.
        call = pattern.rpartition("/")[2]
        same = [operation for operation in operations if operation.call == call]
        names = {operation.legacy_names[0] for operation in same or operations[:200]}
    else:
        paths = {tuple(operation.module.split(".")) for operation in operations}
        names = {".".join(path[:end]) for path in paths for end in range(1, len(path) + 1)} - {""}
    return difflib.get_close_matches(pattern, sorted(names), n=3, cutoff=0)
