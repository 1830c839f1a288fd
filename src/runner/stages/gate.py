"""Fails a job whose saved model misses a limit."""

from pathlib import Path

from runner.core.errors import GateError, UserError
from runner.core.result import Metrics
from runner.job import Job
from runner.planning import reference
from runner.plugins import Stage

UNSTABLE = (
    " A model that int8 suits badly can also differ so much between two runtimes. If its quality "
    "fell too, leave some layers float with algorithm.max_drop or ignored_scopes."
)


class Gate(Stage):
    def preflight(self, job: Job) -> None:
        """Fails at once a gate that would pass almost any model on these evaluation rows."""
        gate, task = job.config.gate, job.baseline_task
        labels = [str(row.label) for row in task.eval_examples if row.is_labelled]
        count, kind = len(labels or task.eval_examples), "labelled " * bool(labels)
        if gate.max_accuracy_drop is not None and not labels:
            raise UserError(
                "gate.max_accuracy_drop needs labelled evaluation rows. Add labels, or limit the "
                "change from the baseline with gate.max_quality_drop."
            )
        if gate.is_set and count < task.fewest_gate_rows:
            raise GateError(
                f"The gate has only {count} {kind}evaluation row(s), too few to show that a model "
                f"is safe to ship. Give at least {task.fewest_gate_rows}, and better several "
                "hundred, or unset the gate."
            )
        if gate.is_set and len(set(labels)) == 1 and task.quality_metrics:
            raise GateError(
                "All labelled evaluation rows have one class or value, so a model that always "
                "predicts it would pass the gate. Add rows with other labels, or unset the gate."
            )
        for name, limit in gate.drop_limits.items() if labels else ():
            if 0 < limit < 1 / count:
                job.reporter.warn(
                    f"One of the {count} labelled evaluation rows is worth {1 / count:.3f}, more "
                    f"than gate.max_{name}={limit}, so the gate cannot measure a drop of that "
                    "size. Score more rows.",
                    "few_rows",
                )

    def run(self, job: Job, output: Path) -> Metrics:
        gate, metrics = job.config.gate, job.metrics
        failures = []
        for gap in job.export_gaps:
            if gap.relative > (tolerance := gap.tolerance(gate)):
                failures = [
                    f"The export is wrong: the IR's logits are off by {gap.relative:.2g} of the "
                    f"largest logit, and gate.export_tolerance is {tolerance}. Do not ship this "
                    f"model.{UNSTABLE if gap.crosses_quantizers else ''}"
                ]
        if gate.is_set:
            failures += job.reporter.reasons_not_to_ship
        for name, limit in gate.drop_limits.items():
            if name not in metrics:
                failures.append(f"This task reports no {name}, so gate.max_{name} cannot be met.")
            elif not metrics[name] <= limit:
                failures.append(
                    f"{name.removesuffix('_drop').capitalize()} dropped by {metrics[name]:.4f}, "
                    f"and gate.max_{name} is {limit}. Compress less, or train longer."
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
            reference.write(gate.reference, metrics, job.task_metrics)
            job.reporter.note(f"Wrote the reference {gate.reference}.")
        if failures:
            raise GateError("\n".join(failures))
        return {}
