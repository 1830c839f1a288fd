"""Where a descent goes next: a deeper cut, more training, or a cut between two earlier ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from runner.plugins import Route

STRIDE, LONG_STRIDE = 1.3, 1.5  # by which a cut multiplies the speed-up
ROOMY = 0.3  # after a point that used less of the budget, the stride is long
FINEST_STRIDE = 1.1  # two timings of one model can differ by nearly as much
NEAR_MISS = 3  # times the budget. More training will not mend a wider miss
WIDE_MARGIN = 0.75  # of the budget. A point with a wider one passes mostly by luck
MOST_RECOVERIES, MOST_QUICK_STEPS = 3, 2
USEFUL_RECOVERY = 1 / 3  # of the excess over the budget
MOST_SPARSITY = 0.95


@dataclass(frozen=True)
class Step:
    speedup: float  # that its levers aim at, over the route's unpruned network
    trains: bool
    source: int | None = None  # the place among the route's points of the one that it goes on from


@dataclass(frozen=True)
class Outcome:
    step: Step
    budget_used: float  # by the bound on the tuning rows
    sparsity: float = 0
    margin: float = 0  # the part of `budget_used` by which the bound is above the drop

    @property
    def keeps_the_budget(self) -> bool:
        return self.budget_used <= 1


def next_step(route: Route, outcomes: Sequence[Outcome]) -> Step | None:
    """Returns None once the route has nothing more to give."""
    if not outcomes:
        return Step(route.first_speedup, trains=route.distils and not route.starts_untrained)
    last = outcomes[-1]
    if not last.keeps_the_budget and route.distils and _may_recover(outcomes):
        return Step(last.step.speedup, trains=True, source=len(outcomes) - 1)

    kept = [place for place, outcome in enumerate(outcomes) if outcome.keeps_the_budget]
    source = kept[-1] if kept else None
    if not (route.prunes or route.merges) or (route.student and source is None):
        return None
    reached = 1 if source is None else outcomes[source].step.speedup
    # A cut that missed untrained may pass with training.
    tried = [one.step.speedup for one in outcomes if one.step.trains or not route.distils]
    missed = [speedup for speedup in tried if speedup > reached]
    if missed:
        if min(missed) / reached < FINEST_STRIDE**2:
            return None
        return Step(math.sqrt(reached * min(missed)), route.distils, source)
    if not route.prunes or _cannot_cut_more(outcomes):
        return None
    stride = LONG_STRIDE if last.budget_used < ROOMY else STRIDE
    return Step(reached * stride, route.distils, source)


def next_quick_step(route: Route, outcomes: Sequence[Outcome]) -> Step | None:
    """Looks for a first point within the budget, with no training."""
    is_over = len(outcomes) >= MOST_QUICK_STEPS or any(one.keeps_the_budget for one in outcomes)
    if is_over or not route.starts_untrained:
        return None
    return next_step(replace(route, distils=False), outcomes)


def _may_recover(outcomes: Sequence[Outcome]) -> bool:
    last = outcomes[-1]
    if not last.step.trains:
        return True
    trained = [one for one in outcomes if one.step.speedup == last.step.speedup and one.step.trains]
    if last.budget_used > NEAR_MISS or last.margin > WIDE_MARGIN or len(trained) > MOST_RECOVERIES:
        return False
    if len(trained) == 1:
        return True
    return last.budget_used - 1 <= (1 - USEFUL_RECOVERY) * (trained[-2].budget_used - 1)


def _cannot_cut_more(outcomes: Sequence[Outcome]) -> bool:
    last = outcomes[-1]
    milder = [one.sparsity for one in outcomes if one.step.speedup < last.step.speedup]
    return last.sparsity >= MOST_SPARSITY or last.sparsity <= max(milder, default=-1)
