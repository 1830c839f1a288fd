"""Compares two models' quality on the same rows, by the metrics that their task declares."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy  # its submodules load on first use, so planning stays quick

from runner.plugins import UNLABELLED, Comparison, Example, Metric, Predictions, Task
from runner.records.result import Metrics

RESAMPLES, PERMUTATIONS = 1000, 199
DRAWS_IN_MEMORY = 1_000_000
SIGNIFICANCE = 0.05
MOST_PERMUTED, FEWEST_PERMUTED_ROWS = 10_000_000, 1000  # values, and rows
FEWEST_CHANGES = 10  # with fewer changed rows, a bootstrap's interval is too narrow


def chosen_metric(task: Task, name: str | None, *, by_labels: bool) -> Metric:
    """Returns the metric that is the quality. `name` is `evaluation.metric`."""
    if not by_labels:
        return task.likeness_metric
    named = (metric for metric in task.quality_metrics if metric.name == name)
    return next(named, task.quality_metrics[0])


@dataclass(frozen=True)
class Paired:
    """Two models' predictions for the same rows, and those rows' labels."""

    metric: Metric
    predictions: np.ndarray
    baseline: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None  # rows with the same number are resampled together

    @classmethod
    def of(cls, metric: Metric, found: Predictions) -> "Paired":
        labels = found.baseline if found.labels is None else found.labels
        return cls(metric, found.model, found.baseline, labels, found.groups)

    def values(self, name: str, rows: Any = slice(None)) -> Metrics:
        both = {name: self.predictions, f"baseline_{name}": self.baseline}
        return {key: self.metric(found[rows], self.labels[rows]) for key, found in both.items()}

    def drop(self, rows: Any = slice(None)) -> float:
        return self._drop_between(*self.values("", rows).values())

    def _drop_between(self, value: float, baseline: float) -> float:
        if self.metric.is_error_rate:
            return value - baseline
        if not self.metric.greater_is_better:
            return (value - baseline) / max(baseline, 1e-12)
        # A whole number of rows, since rounding must not tip a drop over a gate's limit.
        count = len(self.labels)
        return (
            baseline - value if self.metric.compute else round((baseline - value) * count) / count
        )

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """Returns the paired confidence interval of the drop."""
        count = len(self.labels)
        if self.metric.compute:
            return self._resampled_interval(confidence)
        right, was_right = (
            (one == self.labels).reshape(count, -1).all(1)
            for one in (self.predictions, self.baseline)
        )
        lost, gained = int(np.sum(was_right & ~right)), int(np.sum(right & ~was_right))
        if self.labels is self.baseline:  # no row can be gained
            low, high = scipy.stats.binomtest(lost, count).proportion_ci(confidence)
            return float(low), float(high)
        return agresti_min_interval(lost, gained, count, confidence)

    def _resampled_interval(self, confidence: float) -> tuple[float, float]:
        """A bootstrap draws only the changes that it has seen, and none would claim certainty."""
        reduced, groups = self._reduced(), self._resampled_groups()
        low, high = reduced._bootstrap(confidence)
        differs = (reduced.predictions != reduced.baseline).reshape(len(groups), -1).any(1)
        if len(np.unique(groups[differs])) >= FEWEST_CHANGES or not self.metric.greater_is_better:
            return low, high
        drop, margin = self.drop(), agresti_min_interval(0, 0, int(groups.max()) + 1, confidence)[1]
        cannot_gain = self.labels is self.baseline
        return low if cannot_gain else min(low, drop - margin), max(high, drop + margin)

    def _reduced(self) -> "Paired":
        """Computes a metric that is a mean over rows once, so that resampling it is quick."""
        if self.metric.totals:
            return self
        compute: Any = self.metric.compute
        values = [compute(one, self.labels) for one in (self.predictions, self.baseline)]
        if not np.ndim(values[0]):
            return self
        mean = replace(self.metric, compute=lambda found, _: found)
        return Paired(mean, values[0], values[1], values[1], self.groups)

    def _resampled_groups(self) -> np.ndarray:
        """Returns each row's group, numbered from 0."""
        rows = np.arange(len(self.labels))
        groups = np.unique(rows if self.groups is None else self.groups, return_inverse=True)[1]
        return groups if groups.any() else rows  # one group cannot be resampled, so its rows are

    def _bootstrap(self, confidence: float) -> tuple[float, float]:
        rows, groups = np.arange(len(self.labels)), self._resampled_groups()

        both = (self.predictions, self.baseline)
        totals = self.metric.totals
        counts = [totals[0](one, self.labels).T for one in both] if totals else []

        def drop(drawn: np.ndarray) -> float:
            weights = np.bincount(drawn, minlength=len(drawn))[groups]
            if not totals:
                return self.drop(rows.repeat(weights))
            return self._drop_between(*(totals[1](one @ weights) for one in counts))

        numbers = np.arange(groups.max() + 1)
        batch = max(1, DRAWS_IN_MEMORY // len(numbers))
        options = {"n_resamples": RESAMPLES, "batch": batch, "method": "percentile", "rng": 0}
        found = scipy.stats.bootstrap((numbers,), drop, confidence_level=confidence, **options)
        return float(found.confidence_interval.low), float(found.confidence_interval.high)

    def summary(self, name: str) -> Metrics:
        """Returns both models' values, the drop and its 95% interval, under this name."""
        metrics = self.values(name) | {f"{name}_drop": self.drop()}
        if len(self.labels) > 1 or not self.metric.compute:
            metrics[f"{name}_drop_low"], metrics[f"{name}_drop_high"] = self.interval()
        return metrics


def compare(comparison: Comparison, quality: Metric) -> Metrics:
    """Returns the quality with its drop and interval, and the task's other metrics."""
    task = comparison.task
    chosen = likeness = Paired.of(task.likeness_metric, comparison.predictions(by_labels=False))
    if task.is_labelled:
        chosen = Paired.of(quality, comparison.predictions(by_labels=True))
    metrics = chosen.summary("quality") | {"eval_samples": len(scored_labels(task))}
    metrics[likeness.metric.name] = likeness.metric(likeness.predictions, likeness.baseline)
    for metric in task.quality_metrics if task.is_labelled else ():
        metrics |= replace(chosen, metric=metric).values(metric.name)
    examples = comparison.model.eval_examples
    if known := [place for place, row in enumerate(examples) if row.is_labelled]:
        with suppress(NotImplementedError):  # a task that is never trained has no loss
            rows = [examples[place] for place in known]
            metrics["eval_loss"] = measure_rows(task, comparison.logits[known], rows)["loss"]
    return metrics


def measure_rows(task: Task, logits: np.ndarray, examples: Sequence[Example]) -> Metrics:
    """Returns one model's quality and `loss` on some labelled rows."""
    import torch

    metric, labels = task.training_metric, task.stack_labels(examples)
    loss = task.loss(torch.from_numpy(logits), torch.from_numpy(labels))
    return {metric.name: metric(task.to_predictions(logits), labels), "loss": float(loss) + 0}


def scored_labels(task: Task) -> list[Any]:
    """Returns the labels of the units that count: the labelled ones, or all if none is."""
    labels = task.unit_labels()
    return [label for label in labels if label != UNLABELLED] or labels


def agresti_min_interval(
    lost: int, gained: int, rows: int, confidence: float = 0.95
) -> tuple[float, float]:
    """Returns the interval of a paired difference of shares. It is wide where few rows differ."""
    total = rows + 2
    centre = (lost - gained) / total
    spread = np.sqrt(lost + gained + 1 - (lost - gained) ** 2 / total) / total
    margin = float(scipy.stats.norm.ppf((1 + confidence) / 2) * spread)
    return max(centre - margin, -1.0), min(centre + margin, 1.0)


def defect(metric: Metric, predictions: np.ndarray, labels: np.ndarray | None) -> str | None:
    """Returns why these predictions are useless, as the rest of a sentence, or None."""
    if labels is not None and (labels == labels[0]).all():
        return None
    if len(predictions) > 1 and (predictions == predictions[0]).all():
        is_class = predictions.ndim == 1 and predictions.dtype.kind == "i"
        return f"predicts {'one class' if is_class else 'the same'} for every row"
    if labels is None:
        return None
    # With thousands of outputs in a row, a part of the rows shows as much.
    step = max(min(predictions.size // MOST_PERMUTED, len(labels) // FEWEST_PERMUTED_ROWS), 1)
    predictions, labels = predictions[::step], labels[::step]
    test = scipy.stats.permutation_test(
        (np.arange(len(labels)),),
        lambda order: metric(predictions[order], labels),
        permutation_type="pairings",
        n_resamples=PERMUTATIONS,
        batch=1,
        alternative="greater" if metric.greater_is_better else "less",
        rng=0,
    )
    if test.pvalue <= SIGNIFICANCE:
        return None
    found = f"{metric.name} {test.statistic:.3f} on {len(labels)} rows"
    return f"scores {found}, which is no better than chance"
