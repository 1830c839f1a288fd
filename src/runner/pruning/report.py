"""The metrics of a network that was cut."""

from collections.abc import Sequence

from runner.core.result import Metrics
from runner.models.surgery import Units


def cut_share(sublayers: Sequence[Units]) -> float:
    left = sum(len(units.kept) * units.weights_per_unit for units in sublayers)
    return 1 - left / sum(units.count * units.weights_per_unit for units in sublayers)


def unit_counts(sublayers: Sequence[Units]) -> Metrics:
    return {
        "num_heads": sum(len(units.kept) for units in sublayers if units.is_attention),
        "num_neurons": sum(len(units.kept) for units in sublayers if not units.is_attention),
        "num_dropped_sublayers": sum(not units.kept for units in sublayers),
    }
