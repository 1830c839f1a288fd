"""A measure of quality, and the predictions that it is computed from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runner.plugins.backend import Array


@dataclass(frozen=True)
class Metric:
    """A measure of quality. Its drop is its fall or, where less is better, its relative rise.

    Example:
        Metric("mae", lambda found, true: abs(found - true).mean(), greater_is_better=False)
    """

    name: str
    # compute(predictions, labels) gets an entry for each row. It returns the metric, or a value
    # for each row, whose mean is the metric. None: the share of entries that are equal.
    compute: Callable[[Array, Array], Any] | None = None
    greater_is_better: bool = True

    def __call__(self, predictions: Array, labels: Array) -> float:
        if self.compute:
            value = self.compute(predictions, labels)
            return float(value.mean() if getattr(value, "ndim", 0) else value)
        return float((predictions == labels).reshape(len(labels), -1).all(1).mean())


@dataclass(frozen=True)
class Predictions:
    """Two models' predictions, with an entry for each query, sentence or other scored unit."""

    model: Array
    baseline: Array
    labels: Array | None = None  # None: the baseline's predictions take their place
    groups: Array | None = None  # entries with the same number are resampled together
