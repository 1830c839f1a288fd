"""Tells whether the baseline remembers the tuning rows from its own training.

A checkpoint is nearly always right on those rows. A student has not seen them, so a comparison
there charges it for what the baseline memorised.
"""

from typing import TYPE_CHECKING

from runner.measure import bounds
from runner.measure.quality import Paired
from runner.plugins import Predictions
from runner.training.held_out import set_aside

if TYPE_CHECKING:
    from runner.job import Job


def baseline_has_memorised(job: "Job", paired: Paired) -> bool:
    """`paired` is on the tuning rows. Without labels, nothing shows it."""
    has_labels = paired.labels is not paired.baseline
    if not has_labels or set_aside(job).are_new_to_the_baseline:
        return False
    examples = job.baseline.eval_examples
    logits = job.stage("evaluate").baseline_logits(job, examples)
    on_new_rows = Predictions.by_row(job.task, logits, logits, examples, by_labels=True)
    assert on_new_rows.labels is not None
    return bounds.is_memorised(
        paired, bounds.Level.of(paired.metric, on_new_rows.baseline, on_new_rows.labels)
    )
