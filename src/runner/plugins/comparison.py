"""The interface by which a task compares a model with its baseline."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from runner.plugins.backend import Array
from runner.plugins.quality import ClassCounts, Predictions, Scores
from runner.plugins.task_model import TaskModel
from runner.records.result import Metrics


class Comparison:
    """Two models' logits on their task's evaluation rows. By default each row is scored alone."""

    takes_threshold: ClassVar[bool] = False  # it reports on `evaluation.threshold`

    def __init__(
        self, model: TaskModel, baseline: TaskModel, logits: Array, baseline_logits: Array
    ) -> None:
        self.task = model.task
        self.model = model
        self.baseline = baseline
        self.logits = logits
        self.baseline_logits = baseline_logits

    def predictions(self, *, by_labels: bool) -> Predictions:
        """Returns the input of `quality_metrics` if `by_labels`, and else of `likeness_metric`."""
        examples = self.model.eval_examples
        return Predictions.by_row(
            self.task, self.logits, self.baseline_logits, examples, by_labels=by_labels
        )

    def further_metrics(self) -> Metrics:
        """Returns any metrics besides the task's `quality_metrics`."""
        return {}

    def findings(self, metrics: Metrics) -> list[str]:
        """Returns what a user should know of the model, for the summary and its README."""
        return []

    def class_counts(self) -> Mapping[str, ClassCounts]:
        """Returns each class's counts. Without labels, the baseline's predictions stand in."""
        return {}

    def thresholded_scores(self) -> Scores | None:
        """Returns the values whose scale must stay the baseline's, or None if there are none."""
        return None

    def changed_rows(self) -> Sequence[Mapping[str, Any]] | None:
        """Returns the cells of each row whose answer changed, or None if the task cannot tell."""
        return None

    def changed_answers(self) -> int | None:
        """Returns how many answers changed, if `changed_rows` lists other rows too."""
        return None

    def rows_to_label(self) -> Sequence[Mapping[str, Any]]:
        """Returns the cells of a few rows that the user should label to learn the true quality."""
        return []
