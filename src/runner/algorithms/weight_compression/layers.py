"""Which layers weight compression leaves alone, and the group size that fits the others."""

from collections.abc import Sequence

from runner import scopes
from runner.algorithms.weight_compression.settings import PER_CHANNEL, WeightCompressionSettings
from runner.core.errors import UserError
from runner.scopes import Operation

USUAL_GROUP_SIZES = (128, 64, 32, 16)


def ignored(
    settings: WeightCompressionSettings, operations: Sequence[Operation]
) -> list[Operation]:
    """Returns the ignored layers, and those that share a weight with one of them."""
    named = set(scopes.under(settings.ignored_scopes, operations))
    weights = {operation.weight for operation in named} - {None}
    return [op for op in operations if op in named or op.weight in weights]


def group_size(settings: WeightCompressionSettings, operations: Sequence[Operation]) -> int:
    layers = [operation for operation in operations if operation.width]
    if not settings.all_layers:
        layers = [layer for layer in layers if "Linear" in layer.types][:-1]
    left_alone = set(ignored(settings, operations))
    widths = {layer.width or 0: layer.module for layer in layers if layer not in left_alone}
    fitting = (size for size in USUAL_GROUP_SIZES if all(width % size == 0 for width in widths))
    largest = next(fitting, PER_CHANNEL)
    if settings.group_size == "auto":
        return largest
    for width, module in widths.items():
        if width % settings.group_size:
            raise UserError(
                f"algorithm.group_size={settings.group_size} does not divide {width}, the width of "
                f"{module}. Say algorithm.group_size={largest}, which fits every layer, or auto."
            )
    return settings.group_size
