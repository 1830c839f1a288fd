"""The nDCG@10 that a change of ranking can be expected to lose, where no query has judgements.

The baseline's scores stand for each document's chance of being relevant. A swap of two documents
that it scores alike then costs next to nothing, as it does on average with real judgements.
"""

import numpy as np

from runner.tasks.retrieval.metrics import DEPTH, DISCOUNTS

USUAL_NDCG = 0.5  # of a baseline. The loss is this share of the relative one
LAST_TO_FIRST = 1 / 3  # how often the tenth document is relevant, against the first


def expected_losses(scores: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Takes both models' scores by query and document. Returns each query's loss."""
    order = np.argsort(-baseline, kind="stable")
    if order.shape[1] > 2:
        order = order[:, 1:]  # a made-up query's own document stands out as no real hit does
    scores, baseline = (np.take_along_axis(one, order, 1) for one in (scores, baseline))
    depth = min(DEPTH, order.shape[1])
    behind = baseline[:, :1] - baseline
    usual_gap = max(float(np.median(behind[:, depth - 1])), 1e-9)
    gains = LAST_TO_FIRST ** (behind / usual_gap)
    found = np.take_along_axis(gains, np.argsort(-scores, kind="stable")[:, :depth], 1)
    kept = (found @ DISCOUNTS[:depth]) / (gains[:, :depth] @ DISCOUNTS[:depth])
    return np.asarray(USUAL_NDCG * (1 - kept))
