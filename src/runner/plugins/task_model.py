"""The interface of one checkpoint in a job."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from runner.plugins.backend import Array
from runner.plugins.checkpoint import Checkpoint
from runner.plugins.example import Example

if TYPE_CHECKING:
    from runner.job import Job
    from runner.plugins.task import Task
    from runner.runtime.predictor import Predictor


class TaskModel(ABC):
    """A checkpoint with its predictor, its torch network, and a task's rows as it takes them."""

    needs_new_head: bool = False  # its weights have no head for the task's labels
    texts_per_row: int | None = None  # that a user gives it, where its rows are texts
    usual_role: str | None = None  # of an embedder's texts, if the job's had only one
    saved_task: str | None = None  # that it is for once it is delivered, if that is not the job's
    passes_per_row: int = 1  # of its network. Models that differ in this are timed apart

    def __init__(self, task: "Task", checkpoint: Checkpoint, predictor: "Predictor") -> None:
        self.task = task
        self.checkpoint = checkpoint
        self.predictor = predictor

    @property
    @abstractmethod
    def train_examples(self) -> Sequence[Example]:
        """The rows to train and calibrate on. They are read often, so cache them."""

    @property
    @abstractmethod
    def eval_examples(self) -> Sequence[Example]:
        """The rows to score, which should be cached too. A slow baseline may have the first few."""

    @abstractmethod
    def load_network(self) -> Any:
        """Returns the torch network in f32, with an untrained head if it `needs_new_head`."""

    def preflight(self, job: "Job") -> None:
        """Raises UserError if the job cannot work with this model. No weights are loaded yet."""
        return

    def check_source(self) -> None:
        """Raises UserError if `load_network` gives other outputs than the checkpoint's library."""
        return

    def transfer_examples(self, per_row: int) -> list[Example]:
        """Returns more rows for a teacher to label, such as parts of the training rows."""
        return []

    def transfer_examples_without(self, rows: Collection[int], per_row: int) -> list[Example]:
        """As `transfer_examples`, but none is made from the training rows at these places."""
        return [] if rows else self.transfer_examples(per_row)

    def transfer_digest(self) -> str:
        """Covers whatever `transfer_examples` depends on besides `train_examples` and the seed."""
        return ""

    def tuning_examples(self, set_aside: Sequence[int]) -> Sequence[Example]:
        """Returns the rows on which a search compares models, given the places that it reserved."""
        return [self.train_examples[row] for row in set_aside]

    def tuning_losses(self, logits: Array, baseline_logits: Array) -> Mapping[str, Array]:
        """Returns each tuning unit's loss, by the name of the drop that is their mean.

        If it returns none, each of `tuning_examples` is scored alone by the task's metrics.
        """
        return {}

    def timed_examples(self) -> Sequence[Example]:
        """Returns the rows that the model is timed on."""
        return self.eval_examples

    def timed_queries(self) -> Sequence[Example]:
        """Returns the rows that are also timed one at a time, for `query_latency_ms`."""
        return []
