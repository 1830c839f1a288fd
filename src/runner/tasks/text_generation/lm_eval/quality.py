"""Sets a model's score on an lm-eval task beside the baseline's, with a paired interval."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.measure.quality import Paired
from runner.plugins import Metric
from runner.records.result import Metrics


@dataclass(frozen=True)
class Rows:
    """One metric of one model."""

    score: float  # as lm-eval gives it
    values: Sequence[Any]  # for each row
    aggregate: Callable[[list[Any]], float]
    greater_is_better: bool


def compare_rows(name: str, model: Rows, baseline: Rows) -> Metrics:
    drop = baseline.score - model.score
    if not model.greater_is_better:
        drop = -drop / max(baseline.score, 1e-12)
    scores = {name: model.score, f"baseline_{name}": baseline.score}
    metrics = scores | {f"{name}_drop": drop}
    if paired := _paired(name, model, baseline):
        metrics |= {key: value for key, value in paired.summary(name).items() if key not in scores}
    return metrics


def _paired(name: str, model: Rows, baseline: Rows) -> Paired | None:
    """Returns None if the score is not that of the pooled rows, as in an unweighted group."""
    both, count = (model, baseline), len(model.values)
    is_pooled = all(math.isclose(one.aggregate(list(one.values)), one.score) for one in both)
    if not is_pooled or count != len(baseline.values):
        return None
    is_share = model.greater_is_better and all(
        all(value in (0, 1) for value in one.values)
        and math.isclose(np.mean(one.values), one.score)
        for one in both
    )
    if is_share:
        right, was_right = (np.array(one.values, int) for one in both)
        return Paired(Metric(name), right, was_right, np.ones(count, int))
    found, expected = (np.fromiter(one.values, object, count) for one in both)
    metric = Metric(name, lambda rows, _: model.aggregate(list(rows)), model.greater_is_better)
    return Paired(metric, found, expected, np.zeros(count))
