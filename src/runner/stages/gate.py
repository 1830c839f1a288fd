"""Fails a job whose saved model misses a limit."""

from pathlib import Path

from runner.core.errors import GateError
from runner.core.result import Metrics
from runner.job import Job
from runner.measure.parity import Gap
from runner.planning import reference
from runner.plugins import UNLABELLED, GenerativeTask, Stage

# A share of the largest logit.
EXPORT_TOLERANCE = 0.001
# From one runtime's quantizers to another's. A value on the edge of an int8 step may round
# either way, and later layers spread that. docs/results.md has the measurements.
QUANTIZED_EXPORT_TOLERANCE = 0.15
FEWEST_ROWS = 20
UNSTABLE = (
    " A model that int8 suits badly can also differ so much between two runtimes. If its accuracy "
    "fell too, leave some layers float with algorithm.max_drop or ignored_scopes."
)


def export_tolerance(job: Job, gap: Gap) -> float:
    usual = QUANTIZED_EXPORT_TOLERANCE if gap.crosses_quantizers else EXPORT_TOLERANCE
    return job.config.gate.export_tolerance or usual


def check_rows(job: Job) -> None:
    """Fails at once a gate that would pass almost any model on these evaluation rows."""
    gate, task = job.config.gate, job.baseline_task
    if not gate.is_set or isinstance(task, GenerativeTask):
        return
    labels = [row.label for row in task.eval_examples if row.label != UNLABELLED]
    count, kind = len(labels or task.eval_examples), "labelled " * bool(labels)
    if count < FEWEST_ROWS:
        raise GateError(
            f"The gate has only {count} {kind}evaluation row(s), too few to show that a model is "
            f"safe to ship. Give at least {FEWEST_ROWS}, and better several hundred, or unset the "
            "gate."
        )
    if len(set(labels)) == 1 and len(task.labels) > 1:
        raise GateError(
            "All labelled evaluation rows have one class, so a model that always predicts it "
            "would pass the gate. Add rows of the other classes, or unset the gate."
        )
    if (budget := gate.max_accuracy_drop) and 1 / count > budget:
        job.reporter.warn(
            f"One of the {count} labelled evaluation rows is worth {1 / count:.3f}, more than "
            f"gate.max_accuracy_drop={budget}, so the gate cannot measure a drop of that size. "
            "Score more rows."
        )


class Gate(Stage):
    def run(self, job: Job, output: Path) -> Metrics:
        gate, metrics = job.config.gate, job.metrics
        failures = []
        for gap in job.export_gaps:
            if gap.relative > (tolerance := export_tolerance(job, gap)):
                failures = [
                    f"The export is wrong: the IR's logits are off by {gap.relative:.2g} of the "
                    f"largest logit, and gate.export_tolerance is {tolerance}. Do not ship this "
                    f"model.{UNSTABLE if gap.crosses_quantizers else ''}"
                ]
        if gate.is_set:
            failures += job.reporter.reasons_not_to_ship
        if gate.max_accuracy_drop is not None and metrics["accuracy_drop"] > gate.max_accuracy_drop:
            failures.append(
                f"Accuracy dropped by {metrics['accuracy_drop']:.4f}, and gate.max_accuracy_drop "
                f"is {gate.max_accuracy_drop}. Compress less, or train longer."
            )
        if gate.min_similarity is not None and metrics["similarity"] < gate.min_similarity:
            failures.append(
                f"Similarity is {metrics['similarity']:.4f}, and gate.min_similarity is "
                f"{gate.min_similarity}. Compress less, such as with a lower algorithm.ratio."
            )
        if gate.reference and not gate.write_reference:
            lines = reference.misses(gate.reference, metrics)
            failures += [f"The job differs from {gate.reference}:", *lines] if lines else []
        elif gate.reference and not failures:
            reference.write(gate.reference, metrics)
            job.reporter.note(f"Wrote the reference {gate.reference}.")
        if failures:
            raise GateError("\n".join(failures))
        return {}
