"""The baseline's quality on new rows, for a student that is scored on the baseline's own.

A checkpoint is nearly always right on the rows that it was trained on. A student has not seen the
rows that were set aside, so a comparison there would charge it for what the baseline memorised.
"""

from typing import TYPE_CHECKING

from runner.measure import bounds
from runner.measure.quality import Paired
from runner.plugins import Predictions
from runner.training.held_out import set_aside

if TYPE_CHECKING:
    from runner.job import Job


def fair_baseline(job: "Job", paired: Paired) -> bounds.Level | None:
    """Returns None where `paired`, which is on rows that were set aside, is the better measure.

    The baseline's own network may remember those rows after any pruning, so it is always paired.
    """
    has_labels = paired.labels is not paired.baseline
    if job.model is job.baseline or not has_labels or set_aside(job).are_new_to_the_baseline:
        return None
    examples = job.baseline.eval_examples
    logits = job.stage("evaluate").baseline_logits(job, examples)
    found = Predictions.by_row(job.task, logits, logits, examples, by_labels=True)
    assert found.labels is not None
    level = bounds.Level.of(paired.metric, found.baseline, found.labels)
    return level if bounds.is_memorised(paired, level) else None
