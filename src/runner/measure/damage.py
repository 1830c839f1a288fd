"""Finds the damage that a model's quality does not show. Each finding is the rest of a sentence."""

from collections.abc import Mapping

import numpy as np
import scipy

from runner.measure.quality import SIGNIFICANCE, Paired, agresti_min_interval
from runner.plugins import ClassCounts, Scores

# By these factors a model's scores may spread less or more widely than its baseline's.
# Logits have more room, since most are so far from zero that few cross a threshold.
LOGIT_SPREADS, NUMBER_SPREADS = (1 / 3, 3), (2 / 3, 3 / 2)
LARGEST_SHIFT = 0.5  # of the standard deviation of the baseline's scores
LEAST_VECTOR_SPREAD = 0.25  # of the baseline's
LEAST_VECTOR_COSINE = 0.5
FEWEST_SCORES, RESAMPLES, MOST_RESAMPLED = 5, 200, 5000


def changed_scale(scores: Scores) -> str | None:
    """Says how the scores left the baseline's scale, if the whole 95% interval shows it."""
    if len(scores.baseline) < FEWEST_SCORES or not np.ptp(scores.baseline):
        return None
    moments = _moments(scores)
    spread, shift, correlation = _compare(moments, scores.are_logits)
    generator = np.random.default_rng(0)
    drawn = generator.integers(len(moments), size=(RESAMPLES, min(len(moments), MOST_RESAMPLED)))
    resampled = [_compare(moments[rows], scores.are_logits) for rows in drawn]
    (least_spread, least_shift, _), (most_spread, most_shift, most_correlation) = np.quantile(
        resampled, [SIGNIFICANCE / 2, 1 - SIGNIFICANCE / 2], axis=0
    )
    lowest, highest = LOGIT_SPREADS if scores.are_logits else NUMBER_SPREADS
    if most_spread < lowest or least_spread > highest:
        return f"spread {spread:.2g} times as widely as the baseline's"
    if least_shift > LARGEST_SHIFT or most_shift < -LARGEST_SHIFT:
        return f"are shifted by {shift:+.2g} standard deviations of the baseline's"
    if most_correlation < 0:
        return f"run against the baseline's, with a correlation of {correlation:.2f}"
    return None


def _moments(scores: Scores) -> np.ndarray:
    """Returns each row's means of both models' scores, of their squares, and of their product."""
    model, baseline = (one.reshape(len(one), -1) for one in (scores.model, scores.baseline))
    factors = ((model, model), (baseline, baseline), (model, baseline))
    sums = [one.sum(1, float) for one in (model, baseline)]
    sums += [np.einsum("ij,ij->i", *pair, dtype=float) for pair in factors]
    return np.stack(sums, 1) / model.shape[1]


def _compare(moments: np.ndarray, are_logits: bool) -> tuple[float, ...]:
    """Returns the ratio of the spreads, the shift of the mean, and the correlation."""
    mean, baseline_mean, square, baseline_square, product = moments.mean(0).tolist()
    if are_logits:  # a logit's zero is an even chance, and a number's means nothing
        mean = baseline_mean = 0
    spread = max(square - mean**2, 1e-24) ** 0.5
    baseline_spread = max(baseline_square - baseline_mean**2, 1e-24) ** 0.5
    correlation = (product - mean * baseline_mean) / spread / baseline_spread
    return spread / baseline_spread, (mean - baseline_mean) / baseline_spread, correlation


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def collapsed_vectors(vectors: np.ndarray, baseline: np.ndarray) -> str | None:
    """Some embedders keep all their vectors close together, so only the baseline gives a scale."""
    spread, baseline_spread = map(_spread_of_directions, (vectors, baseline))
    if spread >= LEAST_VECTOR_SPREAD * baseline_spread:
        return None
    return (
        f"gives nearly one vector for every text: its vectors lie {spread / baseline_spread:.2g} "
        "times as far apart as the baseline's"
    )


def _spread_of_directions(vectors: np.ndarray) -> float:
    directions = _directions(vectors)
    return _root_mean_square(directions - directions.mean(0))


def _directions(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))


def vectors_have_moved(vectors: np.ndarray, baseline: np.ndarray) -> bool:
    """Whether a text's vector is unlike the baseline's, apart from what all vectors share."""
    if len(baseline) < FEWEST_SCORES:
        return False
    directions, baseline_directions = _directions(vectors), _directions(baseline)
    centre = baseline_directions.mean(0)
    products = _directions(directions - centre) * _directions(baseline_directions - centre)
    return bool(products.sum(1).mean() < LEAST_VECTOR_COSINE)


def has_label(predictions: np.ndarray, number: int) -> np.ndarray:
    """Takes a class for each row, or a flag for each row and label."""
    return np.asarray(predictions == number if predictions.ndim == 1 else predictions[:, number])


def ruined_classes(classes: Mapping[str, ClassCounts]) -> list[str]:
    """Names the classes whose recall or precision has halved by more than chance explains."""
    present = {name: counts for name, counts in classes.items() if counts.baseline_right}
    # With many small classes, one of them loses a few rows in any model.
    significance = SIGNIFICANCE / max(len(present), 1)
    ruined = []
    for name, counts in present.items():
        recall = (counts.baseline_right, counts.rows, counts.right, counts.rows)
        precision = (
            counts.baseline_right,
            counts.baseline_predicted,
            counts.right,
            counts.predicted,
        )
        if _has_halved(*recall, significance) or _has_halved(*precision, significance):
            ruined.append(name)
    return ruined


def _has_halved(was_right: int, was_of: int, right: int, of: int, significance: float) -> bool:
    if not of or 2 * right * was_of > was_right * of:
        return False
    table = [[was_right, was_of - was_right], [right, of - right]]
    return bool(scipy.stats.fisher_exact(table, alternative="greater").pvalue < significance)


def is_beyond_chance(paired: Paired) -> bool:
    """Whether the rows show that a model which looks useless is really worse than its baseline."""
    count = len(paired.labels)
    is_constant = (paired.predictions == paired.predictions[0]).all()
    if is_constant or paired.labels is paired.baseline:
        changed = (paired.predictions != paired.baseline).reshape(count, -1).any(1)
        return agresti_min_interval(int(changed.sum()), 0, count)[0] > 0
    return paired.interval()[0] > 0
