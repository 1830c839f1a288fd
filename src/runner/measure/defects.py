"""Warns of a model that must not be shipped, whatever its quality says."""

from typing import TYPE_CHECKING

from runner.core.events import USELESS_BASELINE, USELESS_MODEL
from runner.measure import damage
from runner.measure.changes import some_names
from runner.measure.quality import Paired, defect
from runner.plugins import Comparison

if TYPE_CHECKING:
    from runner.job import Job


def warn_of_defects(job: "Job", comparison: Comparison) -> None:
    baseline_is_useless = _warn_if_useless(job, comparison)
    if ruined := damage.ruined_classes(comparison.class_counts()):
        job.reporter.warn(
            f"The model has lost half of its recall or precision, or more, in {len(ruined)} "
            f"class(es), and chance does not explain that: {some_names(ruined)}. Choose a milder "
            "recipe, or give more training rows of those classes.",
            "class_ruined",
        )
    scores = comparison.thresholded_scores()
    # The scores of a baseline that had not learned the task are not worth keeping.
    is_retrained = baseline_is_useless and job.plan.takes_steps
    if scores and not is_retrained and (change := damage.changed_scale(scores)):
        job.reporter.warn(
            f"The model's {scores.name} {change}, so thresholds and units that suit the baseline "
            "do not suit it. Choose a milder recipe, or one that distils.",
            "scores_rescaled",
        )


def _warn_if_useless(job: "Job", comparison: Comparison) -> bool:
    """Returns whether the baseline is useless."""
    task = job.task
    is_labelled = task.is_labelled
    metric = task.quality_metrics[0] if is_labelled else task.likeness_metric
    paired = Paired.of(metric, comparison.predictions(by_labels=is_labelled))
    labels = paired.labels if is_labelled else None
    baseline_problem = defect(metric, paired.baseline, labels)
    if baseline_problem:
        advice = "the label mapping, or train on your data with finetune.enabled=true"
        if task.wording.baseline_advice:
            advice = task.wording.baseline_advice
        elif job.config.evaluation.reference:
            advice = "the label mapping"
        elif job.fine_tunes:
            advice = "the labels, finetune.epochs and finetune.learning_rate"
        job.reporter.warn(f"The baseline {baseline_problem}. Check {advice}.", USELESS_BASELINE)
    problem = defect(metric, paired.predictions, labels)
    if not (problem or is_labelled or baseline_problem):
        problem = _unrelated_to_the_baseline(paired)
    if problem and (baseline_problem or damage.is_beyond_chance(paired)):
        job.reporter.warn(f"The compressed model {problem}. Do not ship it.", USELESS_MODEL)
    elif problem:
        job.reporter.warn(
            f"The compressed model {problem}, but these {task.unit_name} are too few to show that "
            "it is worse than the baseline. Score more of them.",
            "few_rows",
        )
    return bool(baseline_problem)


def _unrelated_to_the_baseline(paired: Paired) -> str | None:
    """On very few rows, even the baseline's own predictions would not beat chance."""
    if defect(paired.metric, paired.baseline, paired.baseline):
        return None
    return defect(paired.metric, paired.predictions, paired.baseline)
