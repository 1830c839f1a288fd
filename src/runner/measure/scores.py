"""Metrics for predictions that are numbers."""

from functools import partial

import numpy as np
import scipy

from runner.plugins import Metric


def correlation(predictions: np.ndarray, labels: np.ndarray, method: str) -> float:
    """Returns 0 where either side is constant, and SciPy would give NaN."""
    if not (np.ptp(predictions) and np.ptp(labels)):
        return 0.0
    both = np.stack([predictions, labels], dtype=float)
    # SciPy's own functions also compute a p-value, which makes a bootstrap several times as slow.
    if method == "spearmanr":
        both = scipy.stats.rankdata(both, axis=1)
    return float(np.corrcoef(both)[0, 1])


def rmse(predictions: np.ndarray, labels: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predictions.astype(float) - labels) ** 2)))


def concordance(predictions: np.ndarray, baseline: np.ndarray) -> float:
    """Lin's coefficient. Unlike a correlation, it also falls if the scores shift or rescale."""
    spread = predictions.var() + baseline.var() + (predictions.mean() - baseline.mean()) ** 2
    return float(1 - rmse(predictions, baseline) ** 2 / spread) if spread else 1.0


SPEARMAN = Metric("spearman", partial(correlation, method="spearmanr"))
PEARSON = Metric("pearson", partial(correlation, method="pearsonr"))
CONCORDANCE = Metric("concordance", concordance)
