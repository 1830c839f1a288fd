"""Makes the student as sure of its answers as its baseline is."""

import numpy as np
import scipy

from runner.plugins import Task

LEAST_SCALE, MOST_SCALE = 0.25, 4


def are_independent(task: Task, logits: np.ndarray) -> bool:
    """Whether each logit is a yes or no of its own, and not one of a softmax's."""
    return logits.shape[1] == 1 or task.to_predictions(logits[:1]).ndim > 1


def matching_scale(logits: np.ndarray, baseline: np.ndarray, *, independent: bool) -> float:
    """Returns the factor on the logits at which the mean top score is the baseline's."""

    def mean_score(values: np.ndarray) -> float:
        if independent:
            return float(scipy.special.expit(np.abs(values)).mean())
        return float(scipy.special.softmax(values, 1).max(1).mean())

    wanted = mean_score(baseline)
    fit = scipy.optimize.minimize_scalar(
        lambda scale: abs(mean_score(scale * logits) - wanted), bounds=(LEAST_SCALE, MOST_SCALE)
    )
    return float(fit.x)
