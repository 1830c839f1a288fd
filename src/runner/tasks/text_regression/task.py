"""A number for a text or a pair of texts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from runner.checkpoints import heads
from runner.core.errors import UnsupportedError, UserError
from runner.measure.scores import CONCORDANCE, PEARSON, SPEARMAN, correlation, rmse
from runner.plugins import Example, Metric, Scores, Serving
from runner.plugins.task import Tensor
from runner.records.result import Metrics
from runner.tasks.supervised.task import declared_problem_type
from runner.tasks.supervised.text import TextTask
from runner.tasks.text_regression.reader import ScoreReader
from runner.tasks.tokenized import REQUIREMENTS

NOTABLE_CHANGE = 0.25  # of the standard deviation of the baseline's scores


class TextRegression(TextTask):
    problem_type = "regression"
    quality_metrics = (SPEARMAN, PEARSON, Metric("rmse", rmse, greater_is_better=False))
    likeness_metric = CONCORDANCE
    reader = ScoreReader
    serving = Serving("string", {"score": 0.5}, REQUIREMENTS)

    def _choose_head(self, data: Any) -> None:
        checkpoint, outputs = self._checkpoint, len(self._head or ())
        is_own = declared_problem_type(checkpoint) and not checkpoint.allows_unused_weights
        if outputs > 1 and is_own:
            raise UnsupportedError(
                f"{checkpoint.name} predicts {outputs} numbers for a row, and text_regression "
                f"takes one. {heads.DISCARD}"
            )
        self.needs_new_head = outputs != 1
        self.labels = self._head if self._head and outputs == 1 else ["score"]
        scores = np.array([row.label for row in data.train if row.label is not None] or [0])
        self._mean, self._spread = float(scores.mean()), float(scores.std())
        self.output_scale = self._spread or 1
        if self.needs_new_head:
            if checkpoint.ir_folder:
                raise UserError(f"{checkpoint.name} has {outputs} outputs, so it gives no score.")
            if not self._spread:
                raise UserError(
                    "The model has no head with one output, and the training rows have no scores "
                    "that differ, so none can be trained. Give scored training rows."
                )
            self._announce_new_head("a new head that predicts a score")

    def _match_head(self) -> list[int] | None:
        return [0] if len(self._head or ()) == 1 else None

    def _encode_label(self, label: Any) -> tuple[float]:
        return (label,)

    def load_network(self) -> Any:
        network = super().load_network()
        if self.needs_new_head:  # it starts on the scores' own scale
            *_, head = (one for one in network.modules() if getattr(one, "out_features", 0) == 1)
            head.weight.data *= self.output_scale
            if head.bias is not None:
                head.bias.data.fill_(self._mean)
        return network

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

    def score(self, logits: np.ndarray, baseline_logits: np.ndarray) -> Metrics:
        if known := [n for n, row in enumerate(self.eval_examples) if row.is_labelled]:
            found = baseline_logits[known, 0]
            labels = self.stack_labels([self.eval_examples[n] for n in known])
            if rmse(found, labels) > labels.std() and correlation(found, labels, "pearsonr") > 0.5:
                self._reporter.warn(
                    f"The baseline's scores average {found.mean():.3g} and the labels "
                    f"{labels.mean():.3g}, so they seem to be on different scales. Then rmse means "
                    "little, and training on these labels rescales the model. Rescale the labels.",
                    "score_scale_differs",
                )
        return {}

    def thresholded_scores(self, logits: np.ndarray, baseline: np.ndarray) -> Scores | None:
        """A model may leave the baseline's scale for that of the labels."""
        if known := [n for n, row in enumerate(self.eval_examples) if row.is_labelled]:
            labels = self.stack_labels([self.eval_examples[n] for n in known])
            error, baseline_error = (rmse(one[known, 0], labels) for one in (logits, baseline))
            if error <= min(baseline_error, labels.std()):
                return None
        return Scores("predictions", logits[:, 0], baseline[:, 0])

    def _differ(self, logits: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        return np.asarray(abs(logits - baseline)[:, 0] > NOTABLE_CHANGE * baseline.std())

    def _prediction_cells(self, logits: np.ndarray) -> Iterable[Sequence[Any]]:
        return list(logits.tolist())

    def _answer(self, logits: np.ndarray) -> dict[str, Any]:
        return {"score": float(logits[0])}
