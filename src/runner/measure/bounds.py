"""A model's drop on rows that choose among models, with an upper confidence bound."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from runner.measure.quality import Paired
from runner.plugins import Metric

RESAMPLES = 200
MEMORY_SIGNIFICANCE = 0.01


@dataclass(frozen=True)
class Estimate:
    drop: float
    bound: float


@dataclass(frozen=True)
class Level:
    """One model's quality on some rows."""

    value: float
    error: float  # its standard error

    @classmethod
    def of(cls, metric: Metric, predictions: np.ndarray, labels: np.ndarray) -> "Level":
        draws = np.random.default_rng(0).integers(len(labels), size=(RESAMPLES, len(labels)))
        resampled = [metric(predictions[rows], labels[rows]) for rows in draws]
        return cls(metric(predictions, labels), float(np.std(resampled, ddof=1)))


def of_pair(paired: Paired, confidence: float) -> Estimate:
    # An interval at this level leaves 1 - confidence above its upper end.
    return Estimate(paired.drop(), paired.interval(2 * confidence - 1)[1])


def of_losses(losses: np.ndarray, confidence: float) -> Estimate:
    """Takes a loss for each row, whose mean is the drop."""
    error = float(scipy.stats.sem(losses)) if len(losses) > 1 else 1
    return _with_margin(float(losses.mean()), error, confidence)


def is_memorised(paired: Paired, elsewhere: Level) -> bool:
    """Whether the baseline does clearly better on these rows than it does on new ones."""
    here = Level.of(paired.metric, paired.baseline, paired.labels)
    lead = (here.value - elsewhere.value) * (1 if paired.metric.greater_is_better else -1)
    error = math.hypot(here.error, elsewhere.error)
    return bool(lead > scipy.stats.norm.ppf(1 - MEMORY_SIGNIFICANCE) * error)


def _with_margin(drop: float, error: float, confidence: float) -> Estimate:
    return Estimate(drop, drop + float(scipy.stats.norm.ppf(confidence)) * error)
