"""Which linear layers are made sparse, and the tile that one score covers in each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from runner import scopes
from runner.algorithms.movement_sparsity.settings import MovementSettings, StructureRule
from runner.core.errors import UserError
from runner.networks.surgery import Units, find_units
from runner.plugins import Preview
from runner.scopes import Operation

ATTENTION_TILE = 32  # a side, as in Lagunas et al. (2021)

Tile = tuple[int, int]


@dataclass(frozen=True)
class Targets:
    tiles: dict[str, Tile]  # by the layer's path
    sublayers: list[Units]  # those that can be cut, since all their layers are targeted


def find_targets(
    settings: MovementSettings, network: Any, operations: Callable[[], Sequence[Operation]]
) -> Targets:
    """Takes a network that has not been cut yet, and traces it if the settings name scopes."""
    sublayers = find_units(network)
    tiles = {}
    for units in sublayers:
        for path in units.paths:
            tiles[path] = _usual_tile(settings, units, path, network.get_submodule(path))

    rules = settings.sparse_structure_by_scopes or []
    if settings.names_scopes:
        usual, tiles = tiles, {}
        for operation in operations():
            linear = network.get_submodule(operation.module)
            if operation.call != "linear_0" or not isinstance(linear, nn.Linear):
                continue
            targeted = operation.module in usual
            if settings.target_scopes is not None:
                targeted = scopes.is_under(settings.target_scopes, operation)
            if targeted and not scopes.is_under(settings.ignored_scopes, operation):
                tile = _ruled_tile(rules, operation, linear)
                tiles[operation.module] = tile or usual.get(operation.module, (1, 1))

    whole = [units for units in sublayers if set(units.paths) <= set(tiles)]
    return Targets(tiles, whole)


def check_targets(settings: MovementSettings, preview: Preview) -> None:
    key = "algorithm.movement_sparsity"
    is_strict = settings.validate_scopes and not settings.lenient_ignored_scopes
    preview.check_scopes(f"{key}.ignored_scopes", settings.ignored_scopes, strict=is_strict)
    preview.check_scopes(f"{key}.target_scopes", settings.target_scopes or ())
    for rule in settings.sparse_structure_by_scopes or ():
        preview.check_scopes(f"{key}.sparse_structure_by_scopes", rule.target_scopes)
    targets = find_targets(settings, preview.network(), preview.operations)
    if not targets.tiles or (settings.scores_whole_units and not targets.sublayers):
        raise UserError(
            "The scopes of movement_sparsity leave nothing to remove. A head or a neuron can go "
            "only if every linear layer of its sublayer is targeted. Ignore less, or target more."
        )
    cut = {path for units in targets.sublayers for path in units.paths}
    if settings.enable_structured_masking and (rest := [p for p in targets.tiles if p not in cut]):
        outcome = "stay dense" if settings.scores_whole_units else "keep their zeros in place"
        preview.reporter.warn(
            f"{len(rest)} targeted layers {outcome}, since they are not part of a wholly "
            f"targeted attention or feed-forward sublayer. The first: {rest[0]}.",
            "scope_partly_used",
        )


def _usual_tile(settings: MovementSettings, units: Units, path: str, linear: nn.Linear) -> Tile:
    if not settings.enable_structured_masking or settings.sparse_structure_by_scopes is not None:
        return 1, 1
    if units.is_attention:
        side = math.gcd(ATTENTION_TILE, units.unit_width, linear.in_features, linear.out_features)
        return side, side
    return (linear.out_features, 1) if path == units.output_path else (1, linear.in_features)


def _ruled_tile(
    rules: Sequence[StructureRule], operation: Operation, linear: nn.Linear
) -> Tile | None:
    found = [rule for rule in rules if scopes.is_under(rule.target_scopes, operation)]
    if not found:
        return None
    if len(found) > 1:
        first, second = (", ".join(rule.target_scopes) for rule in found[:2])
        raise UserError(
            f"{operation.module} is under two rules of sparse_structure_by_scopes: {first} and "
            f"{second}. Narrow one of them."
        )
    (rule,), (rows, columns) = found, linear.weight.shape
    if rule.mode == "per_dim":
        return (1, columns) if rule.axis == 0 else (rows, 1)
    height, width = rule.sparse_factors or (1, 1)
    if rows % height or columns % width:
        raise UserError(
            f"sparse_factors [{height}, {width}] do not divide {operation.module}, which is "
            f"{rows} x {columns}. [{math.gcd(rows, height)}, {math.gcd(columns, width)}] would."
        )
    return height, width
