"""A measure of quality, and the predictions that it is computed from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.plugins.backend import Array
from runner.plugins.example import Example

if TYPE_CHECKING:
    from runner.plugins.task import Task


@dataclass(frozen=True)
class Metric:
    """A measure of quality. Its drop is its fall or, where less is better, its relative rise.

    Example:
        Metric("mae", lambda found, true: abs(found - true).mean(), greater_is_better=False)
    """

    name: str
    # compute(predictions, labels) gets an entry for each row. It returns the metric, or a value
    # for each row, whose mean is the metric. None: the share of entries that are equal.
    compute: Callable[[Array, Array], Any] | None = None
    greater_is_better: bool = True
    # Makes resampling quick. The first function takes what `compute` takes, and gives a row of
    # counts for each entry. The second gives the metric from the sums of such rows.
    totals: tuple[Callable[[Array, Array], Any], Callable[[Array], float]] | None = None
    is_error_rate: bool = False  # less is better, and yet its drop is the absolute rise

    def __call__(self, predictions: Array, labels: Array) -> float:
        if self.compute:
            value = self.compute(predictions, labels)
            return float(value.mean() if getattr(value, "ndim", 0) else value)
        return float((predictions == labels).reshape(len(labels), -1).all(1).mean())


@dataclass(frozen=True)
class Predictions:
    """Two models' predictions, with an entry for each query, sentence or other scored unit."""

    model: Array
    baseline: Array
    labels: Array | None = None  # None: the baseline's predictions take their place
    groups: Array | None = None  # entries with the same number are resampled together

    @classmethod
    def by_row(
        cls,
        task: "Task",
        logits: Array,
        baseline_logits: Array,
        examples: Sequence[Example],
        *,
        by_labels: bool,
    ) -> "Predictions":
        """Makes an entry of each row or, `by_labels`, of each labelled row."""
        model = task.to_predictions(logits)
        baseline = task.to_predictions(baseline_logits)
        if not by_labels:
            return cls(model, baseline)
        known = [place for place, example in enumerate(examples) if example.is_labelled]
        labels = task.stack_labels([examples[place] for place in known])
        return cls(model[known], baseline[known], labels)


class ClassCounts(NamedTuple):
    """How often one class or entity type is the label, is predicted, and is predicted rightly."""

    rows: int
    predicted: int
    right: int
    baseline_predicted: int
    baseline_right: int

    @classmethod
    def of(cls, found: Array, baseline: Array, true: Array) -> "ClassCounts":
        """Each array is zero where the class is absent. A prediction is right if it is equal."""
        is_true = true != 0
        by_model = [[one != 0, is_true & (one == true)] for one in (found, baseline)]
        return cls(*(int(one.sum()) for one in [is_true, *by_model[0], *by_model[1]]))


@dataclass(frozen=True)
class Scores:
    """Two models' values of the kind that users set thresholds on, with an entry for each row."""

    name: str  # in the plural, for messages
    model: Array
    baseline: Array
    are_logits: bool = False  # zero is an even chance, so their spread is measured around it

    @classmethod
    def of_softmax(cls, logits: Array, baseline: Array) -> "Scores":
        """A softmax ignores what all of a row's logits have in common."""
        centred = [one - one.mean(-1, keepdims=True) for one in (logits, baseline)]
        return cls("logits", centred[0], centred[1], are_logits=True)
