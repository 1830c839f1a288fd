"""What a cut aims at: a share of the weights, or a latency."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.measure.latency_table import Latencies
from runner.networks.surgery import Units
from runner.pruning.algorithm import GoalSettings
from runner.pruning.allocation import Options, allocate
from runner.records.result import Metrics

KERNEL_WIDTH = 32  # neurons: a width in between costs as much as the next multiple
BISECTIONS = 10
TARGET_TOLERANCE = 0.01
WHOLE_UNITS = "whole units cannot come closer while one attention head stays"


def count_step(neurons: int) -> int:
    """Returns the step between a sublayer's sizes, which is finer for a narrow sublayer."""
    return min(KERNEL_WIDTH, 2 ** max(neurons.bit_length() - 6, 0))


@dataclass
class Goal:
    sublayers: Sequence[Units]
    costs: list[np.ndarray]  # of each sublayer, by the number of units that it keeps
    budget: float  # for them all
    latencies: Latencies | None
    min_sparsity: float = 0
    max_sparsity: float | None = None
    start: float = field(init=False)  # the cost before this job's first cut

    def __post_init__(self) -> None:
        self.start = self.cost

    @property
    def cost(self) -> float:
        """Of the sublayers as they are."""
        pairs = zip(self.sublayers, self.costs, strict=True)
        return float(sum(cost[len(units.kept)] for units, cost in pairs))

    @classmethod
    def of(
        cls, settings: GoalSettings, sublayers: Sequence[Units], latencies: Latencies | None
    ) -> "Goal":
        if settings.target_speedup is None or latencies is None:
            costs = [np.arange(units.count + 1.0) * units.weights_per_unit for units in sublayers]
            whole = sum(cost[-1] for cost in costs)
            return cls(sublayers, costs, whole * (1 - settings.target_sparsity), None)

        costs = [latencies.sublayers[units.name].by_count() for units in sublayers]
        fixed = latencies.unpruned_ms - sum(cost[-1] for cost in costs)
        against = settings.speedup_against
        baseline_ms = latencies.fastest_baseline_ms or latencies.baseline_ms
        reference = baseline_ms if against == "baseline" else latencies.unpruned_ms
        heads = (cost[1] for cost, one in zip(costs, sublayers, strict=True) if one.is_attention)
        most = reference / (fixed + min(heads, default=0))
        if settings.target_speedup > most and settings.max_sparsity is None:
            raise UserError(
                f"target_speedup={settings.target_speedup:g} is out of reach on this machine: cut "
                f"to one head, the model would be {most:.1f} times as fast. Lower the target, "
                "list quantization too, or ignore fewer layers."
            )
        budget = reference / settings.target_speedup - fixed
        return cls(
            sublayers, costs, budget, latencies, settings.min_sparsity, settings.max_sparsity
        )

    def counts(
        self, losses: Sequence[np.ndarray], progress: float, dropped: Collection[Units] = ()
    ) -> list[int]:
        """Returns how many units each sublayer keeps at this `progress`, given its losses."""
        options = []
        for units, cost, loss in zip(self.sublayers, self.costs, losses, strict=True):
            step = 1 if units.is_attention else count_step(units.count)
            counts = np.array([*range(0, len(units.kept), step), len(units.kept)])
            if units in dropped:
                counts = counts[:1]
            options.append(Options(counts, loss[counts], cost[counts], units.is_attention))
        whole = sum(cost[-1] for cost in self.costs)
        budget = self.start - progress * (self.start - self.budget)
        least = progress * self.min_sparsity
        most = 1.0
        if self.max_sparsity is not None:
            most = max(progress * self.max_sparsity, cut_share(self.sublayers))
        # The time allowed is changed, so that a bounded cut is chosen for its latency too.
        sparsity = self._sparsity(chosen := allocate(options, budget))
        if sparsity < least:
            return self._nearest(options, 0, budget, lambda found: found >= least)
        if sparsity > most:
            return self._nearest(options, 2 * whole, budget, lambda found: found <= most)
        return chosen

    def _nearest(
        self, options: list[Options], good: float, bad: float, holds: Callable[[float], bool]
    ) -> list[int]:
        """Returns the cut for the budget nearest to `bad` at which the sparsity `holds`."""
        for _ in range(BISECTIONS):
            middle = (good + bad) / 2
            if holds(self._sparsity(allocate(options, middle))):
                good = middle
            else:
                bad = middle
        return allocate(options, good)

    def _sparsity(self, counts: Sequence[int]) -> float:
        sizes = np.array([units.weights_per_unit for units in self.sublayers])
        return float(1 - sizes @ counts / (sizes @ [units.count for units in self.sublayers]))

    def prediction(self) -> Metrics:
        """Returns the speed-up that the latency table predicts for the sublayers as they are."""
        if self.latencies is None:
            return {}
        pairs = zip(self.sublayers, self.costs, strict=True)
        saved = sum(cost[-1] - cost[len(units.kept)] for units, cost in pairs)
        left_ms = self.latencies.unpruned_ms - saved
        return {"predicted_speedup": self.latencies.baseline_ms / left_ms}

    def warn_if_bounded(self, reporter: Reporter) -> None:
        if self.max_sparsity and self.cost > self.budget:
            reporter.warn(
                f"The cut stopped at algorithm.max_sparsity={self.max_sparsity}, which protects "
                "the quality. On this CPU, the model therefore falls short of the recipe's "
                "algorithm.target_speedup. For a deeper cut, raise algorithm.max_sparsity in a "
                "recipe that distils.",
                "speedup_missed",
            )


def cut_share(sublayers: Sequence[Units]) -> float:
    left = sum(len(units.kept) * units.weights_per_unit for units in sublayers)
    return 1 - left / sum(units.count * units.weights_per_unit for units in sublayers)


def unit_counts(sublayers: Sequence[Units]) -> Metrics:
    return {
        "num_heads": sum(len(units.kept) for units in sublayers if units.is_attention),
        "num_neurons": sum(len(units.kept) for units in sublayers if not units.is_attention),
        "num_dropped_sublayers": sum(not units.kept for units in sublayers),
    }


def warn_if_missed(settings: GoalSettings, sparsity: float, reporter: Reporter, why: str) -> None:
    target = settings.target_sparsity
    if not settings.target_speedup and abs(sparsity - target) > TARGET_TOLERANCE:
        reporter.warn(f"Sparsity is {sparsity:.1%}, not {target:.1%}: {why}.", "sparsity_missed")
