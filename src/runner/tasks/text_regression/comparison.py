"""Compares two models' numbers."""

import numpy as np

from runner.measure.scores import correlation, rmse
from runner.plugins import Scores
from runner.records.result import Metrics
from runner.tasks.supervised.comparison import RowComparison

NOTABLE_CHANGE = 0.25  # of the standard deviation of the baseline's scores


class RegressionComparison(RowComparison):
    def further_metrics(self) -> Metrics:
        if not self.task.is_labelled:
            return {}
        found = self.predictions(by_labels=True)
        scores, labels = found.baseline, np.asarray(found.labels)
        if rmse(scores, labels) > labels.std() and correlation(scores, labels, "pearsonr") > 0.5:
            self.task.reporter.warn(
                f"The baseline's scores average {scores.mean():.3g} and the labels "
                f"{labels.mean():.3g}, so they seem to be on different scales. Then rmse means "
                "little, and training on these labels rescales the model. Rescale the labels.",
                "score_scale_differs",
            )
        return {}

    def thresholded_scores(self) -> Scores | None:
        """A model may leave the baseline's scale for that of the labels."""
        if self.task.is_labelled:
            found = self.predictions(by_labels=True)
            labels = np.asarray(found.labels)
            if rmse(found.model, labels) <= min(rmse(found.baseline, labels), labels.std()):
                return None
        return Scores("predictions", self.logits[:, 0], self.baseline_logits[:, 0])

    def differs(self) -> np.ndarray:
        change = abs(self.logits - self.baseline_logits)[:, 0]
        return np.asarray(change > NOTABLE_CHANGE * self.baseline_logits.std())
