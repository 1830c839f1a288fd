"""Runs a model that gives outputs for each token on texts of any length."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from runner.plugins import Checkpoint, Engine, Example
from runner.runtime.predictor import PredictorOptions
from runner.runtime.text_predictor import TextPredictor
from runner.tasks.windowed.windows import Covered


class WindowedPredictor(TextPredictor):
    """An example is a window, and a row is the sentence or the question that its windows cover."""

    rows_at_once = 4096
    usual_window: ClassVar[int | None] = None  # in tokens. None: the model's limit

    def __init__(self, checkpoint: Checkpoint, options: PredictorOptions) -> None:
        super().__init__(checkpoint, options)
        has_own_length = self.origin or "data.max_length" in options.lengths
        if self.usual_window and not has_own_length:
            self.tokenizer.model_max_length = min(self.usual_window, self.token_limit)

    @abstractmethod
    def cover(self, rows: Sequence[Any]) -> list[Covered]:
        """Returns each row's windows."""

    def encode(self, rows: Sequence[Any]) -> list[Example]:
        return examples_of(self.cover(rows))

    def logits_by_row(
        self, engine: Engine, covered: Sequence[Covered], batch_size: int
    ) -> list[np.ndarray]:
        """Returns the logits of each row's windows."""
        return by_row(self.logits(engine, examples_of(covered), batch_size), covered)


def examples_of(covered: Sequence[Covered]) -> list[Example]:
    windows = (window for row in covered for window in row.windows)
    return [Example(window.features, len(window.features["input_ids"])) for window in windows]


def by_row(values: np.ndarray, covered: Sequence[Covered]) -> list[np.ndarray]:
    """Splits what there is for each window into a part for each row."""
    ends = np.cumsum([len(row.windows) for row in covered])
    return np.split(values, ends[:-1])
