"""Trains and scores a model that gives each text a number."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.checkpoints import heads
from runner.core.errors import UnsupportedError, UserError
from runner.measure.scores import CONCORDANCE, PEARSON, SPEARMAN, rmse
from runner.plugins import Checkpoint, Example, Metric, Tensor, Wording
from runner.tasks.supervised.model import Head
from runner.tasks.supervised.task import declared_problem_type
from runner.tasks.supervised.text import TextModel, TextTask
from runner.tasks.text_regression.comparison import RegressionComparison
from runner.tasks.text_regression.predictor import TextRegressor
from runner.tasks.text_regression.reader import ScoreReader


class RegressionModel(TextModel):
    task: "TextRegression"

    def load_network(self) -> Any:
        network = super().load_network()
        if self.needs_new_head:  # it starts on the scores' own scale
            *_, head = (one for one in network.modules() if getattr(one, "out_features", 0) == 1)
            head.weight.data *= self.task.output_scale
            if head.bias is not None:
                head.bias.data.fill_(self.task.mean_score)
        return network


class TextRegression(TextTask):
    problem_type = "regression"
    quality_metrics = (SPEARMAN, PEARSON, Metric("rmse", rmse, greater_is_better=False))
    likeness_metric = CONCORDANCE
    reader = ScoreReader
    predictor_class = TextRegressor
    model_class = RegressionModel
    comparison_class = RegressionComparison
    wording = Wording(Path(__file__).with_name("snippet.py.jinja"))

    def _choose_head(self, data: Any) -> Head:
        checkpoint, outputs = self._baseline, len(self._head_names or ())
        is_own = declared_problem_type(checkpoint) and not checkpoint.allows_unused_weights
        if outputs > 1 and is_own:
            raise UnsupportedError(
                f"{checkpoint.name} predicts {outputs} numbers for a row, and text_regression "
                f"takes one. {heads.DISCARD}"
            )
        self.labels = self._head_names if self._head_names and outputs == 1 else ["score"]
        scores = np.array([row.label for row in data.train if row.label is not None] or [0])
        self.mean_score, self._spread = float(scores.mean()), float(scores.std())
        self.output_scale = self._spread or 1
        if outputs != 1:
            if checkpoint.ir_folder:
                raise UserError(f"{checkpoint.name} has {outputs} outputs, so it gives no score.")
            if not self._spread:
                raise UserError(
                    "The model has no head with one output, and the training rows have no scores "
                    "that differ, so none can be trained. Give scored training rows."
                )
            self._announce_new_head("a new head that predicts a score")
        return Head(list(self.labels), is_new=outputs != 1)

    def _match_head(self, checkpoint: Checkpoint, names: list[str] | None) -> Head:
        return Head(list(self.labels), is_new=len(names or ()) != 1)

    def _encode_label(self, label: Any) -> tuple[float]:
        return (label,)

    def shown_label(self, label: Any) -> float:
        return float(label[0])

    def stack_labels(self, examples: Sequence[Example]) -> np.ndarray:
        return super().stack_labels(examples)[:, 0]

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0]

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        # Relative to the scores' variance, so that no setting depends on their unit.
        return ((logits[:, 0] - labels) / self.output_scale).square().mean()

    def teacher_divergence(
        self, logits: Tensor, teacher: Tensor, temperature: float, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        spread = self._spread or float(teacher.std(correction=0)) or 1
        return ((logits - teacher) / spread).square().mean()

    def sensitivity_terms(self, logits: Tensor) -> Tensor:
        return logits / self.output_scale
