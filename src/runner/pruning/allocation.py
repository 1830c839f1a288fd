"""How many units each sublayer keeps: the least loss that a budget allows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RESOLUTION = 4000  # steps into which the budget is divided


@dataclass(frozen=True)
class Options:
    """The sizes to which one sublayer can be cut, in rising order."""

    counts: np.ndarray
    losses: np.ndarray
    costs: np.ndarray
    is_attention: bool

    def not_empty(self) -> "Options":
        some = self.counts > 0
        return Options(self.counts[some], self.losses[some], self.costs[some], self.is_attention)


def allocate(sublayers: Sequence[Options], budget: float) -> list[int]:
    """Returns each sublayer's size. One head always stays, or the model would see no input."""
    counts = _knapsack(sublayers, budget)
    attention = [n for n, one in enumerate(sublayers) if one.is_attention and one.counts[-1]]
    if not attention or any(counts[number] for number in attention):
        return counts
    best = max(attention, key=lambda number: sublayers[number].losses[0])
    return _knapsack(
        [one.not_empty() if n == best else one for n, one in enumerate(sublayers)], budget
    )


def _knapsack(sublayers: Sequence[Options], budget: float) -> list[int]:
    """Solves a knapsack problem, since a sublayer's last unit also frees its fixed cost."""
    spare = budget - sum(one.costs.min() for one in sublayers)
    if spare <= 0:
        return [int(one.counts[one.costs.argmin()]) for one in sublayers]
    least = np.zeros(RESOLUTION + 1)  # the loss so far, by the steps that may be spent
    tables = []
    for one in sublayers:
        steps = np.ceil((one.costs - one.costs.min()) / spare * RESOLUTION - 1e-9).astype(int)
        totals = np.full((len(steps), RESOLUTION + 1), np.inf)
        for option in np.flatnonzero(steps <= RESOLUTION):
            step = steps[option]
            totals[option, step:] = least[: RESOLUTION + 1 - step] + one.losses[option]
        tables.append((totals.argmin(0), steps))
        least = totals.min(0)
    counts, left = [], RESOLUTION
    for one, (choices, steps) in zip(reversed(sublayers), reversed(tables), strict=True):
        counts.append(int(one.counts[choices[left]]))
        left -= steps[choices[left]]
    return counts[::-1]
