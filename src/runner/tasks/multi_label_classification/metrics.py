"""Micro-F1 and macro-F1, from a flag for each row and label."""

from functools import partial
from typing import Any

import numpy as np
import scipy

from runner.plugins import Metric


def _counts(predictions: np.ndarray, labels: np.ndarray, axis: int | None) -> tuple[Any, Any]:
    """Returns the labels that both give, and those of each added up."""
    hits, predicted, true = (
        np.count_nonzero(one, axis) for one in (predictions & labels, predictions, labels)
    )
    return hits, predicted + true


def f1(predictions: np.ndarray, labels: np.ndarray, axis: int | None = None) -> float:
    """Returns micro-F1, or macro-F1 over axis 0. scikit-learn's is too slow for a bootstrap."""
    return _f1_of_totals(np.hstack(_counts(predictions, labels, axis)))


def _f1_of_totals(totals: np.ndarray) -> float:
    hits, both = np.split(totals, 2)
    return float(np.mean(2 * hits / np.maximum(both, 1)))


def _totals_by_row(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.stack(_counts(predictions, labels, 1), 1)


def _totals_by_label(predictions: np.ndarray, labels: np.ndarray) -> Any:
    """Is sparse, so that the time grows with the labels that apply."""
    found, true = (scipy.sparse.csr_array(one).astype(np.float32) for one in (predictions, labels))
    return scipy.sparse.hstack([found * true, found + true], "csr")


MICRO_F1 = Metric("micro_f1", f1, totals=(_totals_by_row, _f1_of_totals))
MACRO_F1 = Metric("macro_f1", partial(f1, axis=0), totals=(_totals_by_label, _f1_of_totals))
