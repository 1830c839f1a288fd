"""Chooses the cascade's threshold by a confidence bound on its loss, after Learn then Test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from runner.measure.bounds import of_pair
from runner.measure.damage import has_label, ruined_classes
from runner.measure.quality import Paired
from runner.plugins import ClassCounts, Metric
from runner.records.facts import ThresholdPoint

# The percentages of the rows that the thresholds answer early.
PERCENTS = (17, 25, 30, 35, 40, 50, 60, 67, 73, 78, 82, 86, 89, 92, 95, 97, 98.5)
LEAST_USEFUL_SHARE = 0.15  # below this, the first stage's own time and size eat the gain
NEAR_MISS = 1.5  # times the budget. With a wider bound, the rows are too few to show any harm


@dataclass(frozen=True)
class Answers:
    """Each model's predictions for the rows that trained neither stage."""

    first: np.ndarray
    second: np.ndarray
    baseline: np.ndarray
    labels: np.ndarray | None  # None: a loss is an answer that differs from the baseline's
    margins: np.ndarray  # the first stage's. A row with a negative one always goes on

    def paired(self, metric: Metric, predictions: np.ndarray) -> Paired:
        labels = self.baseline if self.labels is None else self.labels
        return Paired(metric, predictions, self.baseline, labels)


def try_thresholds(
    answers: Answers, limits: Mapping[Metric, float], confidence: float
) -> list[ThresholdPoint]:
    """Returns the second stage alone, and then each threshold from the strictest.

    A point's drop and bound are of the first metric, and it passes if every bound is in its limit.
    """
    quantiles = np.quantile(answers.margins, 1 - np.array(PERCENTS) / 100, method="lower")
    thresholds = sorted({max(float(margin), 0) for margin in quantiles} | {0}, reverse=True)
    return [_try(answers, threshold, limits, confidence) for threshold in (None, *thresholds)]


def choose(points: Sequence[ThresholdPoint], budget: float) -> ThresholdPoint | None:
    """Returns None if the first stage would gain nothing."""
    point = _last_safe(points) or _last_harmless(points, budget)
    return point if point and point.early_share >= LEAST_USEFUL_SHARE else None


def _last_safe(points: Sequence[ThresholdPoint]) -> ThresholdPoint | None:
    """Stops before the first threshold that fails, which keeps the chance of a wrong pass."""
    safe = list(takewhile(lambda point: point.passes, points[1:]))
    return safe[-1] if safe else None


def _last_harmless(points: Sequence[ThresholdPoint], budget: float) -> ThresholdPoint | None:
    """For a second stage that is within the budget, but not surely so. Nothing is then promised.

    To leave the first stage out would make the model slower and no safer, so the walk goes on for
    as long as the bound is no worse than without it.
    """
    alone = points[0]
    if alone.passes or alone.drop >= budget or alone.bound > NEAR_MISS * budget:
        return None
    harmless = list(
        takewhile(lambda point: point.bound <= alone.bound and not point.ruins_a_class, points[1:])
    )
    return harmless[-1] if harmless else None


def _try(
    answers: Answers, threshold: float | None, limits: Mapping[Metric, float], confidence: float
) -> ThresholdPoint:
    is_early = answers.margins >= (np.inf if threshold is None else threshold)
    cascade = answers.second.copy()
    cascade[is_early] = answers.first[is_early]
    labels = answers.baseline if answers.labels is None else answers.labels
    estimates = [of_pair(answers.paired(metric, cascade), confidence) for metric in limits]
    pairs = zip(estimates, limits.values(), strict=True)
    is_within = all(found.bound <= limit for found, limit in pairs)
    ruins_a_class = _ruins_a_class(cascade, answers.baseline, labels)
    return ThresholdPoint(
        threshold=threshold,
        early_share=float(is_early.mean()),
        drop=estimates[0].drop,
        bound=estimates[0].bound,
        ruins_a_class=ruins_a_class,
        passes=is_within and not ruins_a_class,
    )


def _ruins_a_class(cascade: np.ndarray, baseline: np.ndarray, labels: np.ndarray) -> bool:
    classes = np.unique(labels) if labels.ndim == 1 else range(labels.shape[1])
    counts = {}
    for number in classes:
        flags = [has_label(array, number) for array in (cascade, baseline, labels)]
        counts[str(number)] = ClassCounts.of(*flags)
    return bool(ruined_classes(counts))
