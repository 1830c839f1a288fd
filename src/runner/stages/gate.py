"""Fails a job whose saved model misses a limit."""

from pathlib import Path

from runner.core.errors import GateError, UserError
from runner.core.result import Metrics
from runner.job import Job
from runner.measure.quality import scored_labels
from runner.planning import reference
from runner.plugins import UNLABELLED, Stage

UNSTABLE = (
    " A model that int8 suits badly can also differ so much between two runtimes. If its quality "
    "fell too, leave some layers float with algorithm.max_drop or ignored_scopes."
)


class Gate(Stage):
    def preflight(self, job: Job) -> None:
        """Fails at once a gate that would pass almost any model on these evaluation rows."""
        gate, task = job.config.gate, job.baseline_task
        scored = scored_labels(task)
        labels = [str(label) for label in scored if label != UNLABELLED]
        count, units = len(scored), "labelled " * bool(labels) + f"evaluation {task.unit_name}"
        if gate.max_accuracy_drop is not None and not labels:
            raise UserError(
                "gate.max_accuracy_drop needs labelled evaluation rows. Add labels, or limit the "
                "change from the baseline with gate.max_quality_drop."
            )
        if gate.is_set and count < task.fewest_gate_rows:
            raise GateError(
                f"The gate has only {count} {units}, too few to show that a model "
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
                    f"One of the {count} {units} is worth {1 / count:.3f}, more "
                    f"than gate.max_{name}={limit}, so the gate cannot measure a drop of that "
                    f"size. Score more {task.unit_name}.",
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
        for name, limit in job.drop_limits.items():
            setting = f"gate.max_{name if name in gate.drop_limits else 'quality_drop'}"
            if name not in metrics:
                failures.append(f"This task reports no {name}, so {setting} cannot be met.")
            elif not metrics[name] <= limit:
                failures.append(
                    f"{_in_words(name.removesuffix('_drop'))} dropped by {metrics[name]:.4f}, "
                    f"and {setting} is {limit}. Choose a milder recipe, or allow more."
                )
        for name, floor in gate.floors.items():
            if metrics[name] < floor:
                how = ", such as with a lower algorithm.ratio" if job.task.generates else ""
                failures.append(
                    f"{_in_words(name)} is {metrics[name]:.4f}, and gate.min_{name} is {floor}. "
                    f"Compress less{how}."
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


def _in_words(metric: str) -> str:
    return metric.replace("_", " ").capitalize()
