"""Compares a model with an NLI baseline that may have been scored on only the first rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from runner.data.sampling import sample_each_label
from runner.measure.quality import agresti_min_interval
from runner.plugins import ClassCounts, Scores, TaskModel
from runner.records.result import TO_LABEL_FILE, Metrics
from runner.tasks.supervised.comparison import TOP, ClassComparison
from runner.tasks.zero_shot_classification.models import Student

if TYPE_CHECKING:
    from runner.tasks.zero_shot_classification.task import ZeroShotClassification

ROWS_TO_LABEL = 100  # and up to one more for each class
NOT_ACCURACY = (
    "Agreement with a zero-shot teacher is not accuracy. The teacher is often wrong, so a model "
    "that disagrees with it may be the better one."
)


class ZeroShotComparison(ClassComparison):
    task: "ZeroShotClassification"

    def __init__(
        self, model: TaskModel, baseline: TaskModel, logits: np.ndarray, baseline_logits: np.ndarray
    ) -> None:
        self._whole_model, self._all_logits = model, logits
        shared = len(baseline_logits)
        if isinstance(model, Student):
            model = model.on_the_first(shared)
        super().__init__(model, baseline, logits[:shared], baseline_logits)

    def further_metrics(self) -> Metrics:
        """Accuracy counts all the rows that a model answered, and the rest those that both did."""
        shared = len(self.labelled_rows()) or len(self.logits)
        metrics = super().further_metrics()
        metrics |= {"eval_samples": shared, "baseline_eval_samples": shared}
        known = [row.label for row in self._whole_model.eval_examples if row.is_labelled]
        if len(known) <= shared:
            return metrics
        # The labelled rows come first.
        labels, logits = np.array(known), self._all_logits[: len(known)]
        is_right = logits.argmax(1) == labels
        was_right = self.baseline_logits.argmax(1) == labels[:shared]
        drop, low, high = drop_on_more_rows(was_right, is_right)
        figures = {"": float(is_right.mean()), "_drop": drop, "_drop_low": low, "_drop_high": high}
        for ending, value in figures.items():
            metrics[f"quality{ending}"] = metrics[f"accuracy{ending}"] = value
        if "accuracy_top5" in metrics:
            best = np.argsort(-logits, kind="stable")[:, :TOP]
            metrics["accuracy_top5"] = float((best == labels[:, None]).any(1).mean())
        return metrics | {"eval_samples": len(labels)}

    def findings(self, metrics: Metrics) -> list[str]:
        findings, shared = [], metrics["baseline_eval_samples"]
        if len(self.baseline_logits) < len(self.task.eval_rows):
            findings.append(
                f"The baseline had time for {shared:,} of the {len(self.task.eval_rows):,} "
                "evaluation rows, drawn at random. To score it on more, raise "
                "zero_shot.baseline_minutes."
            )
        if shared < metrics["eval_samples"]:
            findings.append(
                "This model's accuracy is that on all the labelled rows. Every other figure, such "
                f"as the agreement, compares the two models on those {shared:,}."
            )
        if not self.task.is_labelled:
            findings.append(
                f"{NOT_ACCURACY} To measure it, fill in the labels of {TO_LABEL_FILE} in the job's "
                f"folder, and run: python -m runner.evaluate JOB_FOLDER/model {self._to_score()}"
            )
        return [*findings, *super().findings(metrics)]

    def _to_score(self) -> str:
        """runner.evaluate would otherwise read the labels as this job was told to."""
        data, overrides = self.task.config.data, [f"data.path=JOB_FOLDER/{TO_LABEL_FILE}"]
        if data.label_column:
            overrides.append("data.label_column=label")
        if data.label_map:
            overrides.append("data.label_map=null")
        return " ".join(overrides)

    def class_counts(self) -> dict[str, ClassCounts]:
        """Without labels, a class in which a student corrects the teacher would look ruined."""
        if isinstance(self.model, Student) and not self.task.is_labelled:
            return {}
        return super().class_counts()

    def thresholded_scores(self) -> Scores | None:
        """A student's scores are not meant to have the baseline's scale."""
        return None if isinstance(self.model, Student) else super().thresholded_scores()

    def rows_to_label(self) -> list[dict[str, Any]]:
        """The classes keep their shares, so that these rows give a fair accuracy."""
        if self.task.is_labelled:
            return []
        config, rows = self.task.config, self.task.eval_rows
        chosen = sample_each_label(
            self._all_logits.argmax(1).tolist(),
            min(ROWS_TO_LABEL, len(self._all_logits)),
            config.seed,
        )
        column = config.data.text_column or "text"
        return [{column: rows[row].texts[0], "label": ""} for row in chosen]


def drop_on_more_rows(was_right: np.ndarray, is_right: np.ndarray) -> tuple[float, float, float]:
    """Returns the drop in accuracy and its 95% interval. `was_right` has only the first rows."""
    shared, count = len(was_right), len(is_right)
    terms = was_right / shared - is_right[:shared] / count
    variance = shared * terms.var() + (count - shared) * is_right.var() / count**2
    # Where the baseline's few rows are all right or all wrong, their spread says too little.
    least_margin = agresti_min_interval(0, 0, shared)[1]
    margin = float(np.hypot(scipy.stats.norm.ppf(0.975) * np.sqrt(variance), least_margin))
    drop = float(was_right.mean() - is_right.mean())
    return drop, max(drop - margin, -1), min(drop + margin, 1)
