"""A task's rows as a stream of batches, for the stages that run a model without training it."""

from collections.abc import Iterable, Sequence

import numpy as np

from runner.data.batching import unpadded_batches
from runner.data.streaming import Stream
from runner.plugins import Example, Task


class Batches(Stream):
    """Unpadded, so that each row gives what it would give alone."""

    def __init__(self, task: Task, examples: Sequence[Example], batch_size: int) -> None:
        self._task, self._examples = task, examples
        self._rows = unpadded_batches([example.length for example in examples], batch_size)
        super().__init__(lambda rows: task.collate([examples[row] for row in rows]), self._rows)

    def by_row(self) -> "Batches":
        return Batches(self._task, self._examples, 1)

    def in_order(self, outputs: Iterable[np.ndarray]) -> np.ndarray:
        """Each batch's outputs -> one array, in the order of the examples."""
        joined = None
        for rows, output in zip(self._rows, outputs, strict=True):
            if joined is None:
                joined = np.empty((sum(map(len, self._rows)), *output.shape[1:]), output.dtype)
            joined[rows] = output
        return np.asarray(joined)
