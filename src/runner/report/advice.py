"""The next thing to try, when a model has lost too much."""

from runner.config import Config
from runner.core.events import NOT_TO_SHIP, USELESS_BASELINE
from runner.plugins.algorithm import search_advice
from runner.records.result import Result
from runner.report.figures import scale_of
from runner.report.plugins import algorithms_of, wording_of

# Where no gate says how much is too much: a fall in a fraction, and a relative rise in an error.
USUAL_DROP, USUAL_RISE = 0.01, 0.1


def next_step(result: Result, config: Config) -> str | None:
    """Returns None if the model's loss is within the gate, or is small where there is none."""
    metrics, gate, codes = result.metrics, config.gate, result.warning_codes
    is_fraction = scale_of(result).is_fraction
    limits = gate.drop_limits or {"quality_drop": USUAL_DROP if is_fraction else USUAL_RISE}
    is_over = any(metrics.get(name, 0) > limit for name, limit in limits.items())
    is_over |= any(metrics.get(name, 1) < floor for name, floor in gate.floors.items())
    is_damaged = not NOT_TO_SHIP.isdisjoint(codes)
    if not (is_over or is_damaged) or USELESS_BASELINE in codes:
        return None
    advice = _milder(result, config, min(limits.values()))
    return advice and wording_of(result).next_step(result, f"To lose less, {advice}")


def _milder(result: Result, config: Config, budget: float) -> str | None:
    """Asks first the algorithm that usually loses most."""
    if set(config.algorithm) == {"none"}:
        return None
    for algorithm in sorted(algorithms_of(config), key=lambda one: -one.advice_precedence):
        if advice := algorithm.advice(result, config, budget):
            return advice
    return search_advice(budget)
