"""Fails a job whose saved model misses a limit."""

import math
from pathlib import Path

import scipy

from runner.core.errors import GateError, UserError
from runner.job import Job
from runner.measure.quality import scored_labels
from runner.planning import reference
from runner.plugins import UNLABELLED, Stage
from runner.records.facts import Facts
from runner.records.result import Metrics, own_figures

UNSTABLE = (
    " A model that int8 suits badly can also differ so much between two runtimes. If its quality "
    "fell too, leave some layers float with algorithm.max_drop or ignored_scopes."
)


class Gate(Stage):
    def preflight(self, job: Job) -> None:
        """Fails at once a gate that would pass almost any model on these evaluation rows."""
        gate, task = job.config.gate, job.task
        scored = scored_labels(task)
        labels = [str(label) for label in scored if label != UNLABELLED]
        count, units = len(scored), "labelled " * bool(labels) + f"evaluation {task.unit_name}"
        if gate.max_accuracy_drop is not None and not labels:
            raise UserError(
                "gate.max_accuracy_drop needs labelled evaluation rows. Add labels, or limit the "
                "change from the baseline with gate.max_quality_drop."
            )
        fewest = task.scoring.fewest_gate_rows
        if gate.is_set and count < fewest:
            raise GateError(
                f"The gate has only {count} {units}, too few to show that a model "
                f"is safe to ship. Give at least {fewest}, and better several "
                "hundred, or unset the gate."
            )
        if gate.is_set and len(set(labels)) == 1:
            raise GateError(
                "All labelled evaluation rows have one class or value, so a model that always "
                "predicts it would pass the gate. Add rows with other labels, or unset the gate."
            )
        # An error rate counts the parts of a unit, such as a clip's words.
        counts_units = labels and not task.quality_metrics[0].is_error_rate
        for name, limit in gate.drop_limits.items() if counts_units else ():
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
        if job.config.tuning.only:  # the limits are for the evaluation rows
            return _verdict(failures)
        reporter = job.reporter
        failures += reporter.reasons_not_to_ship if gate.is_set else reporter.reasons_to_fail
        # The first model of runner.evaluate is what the limits are measured from.
        if gate.reference or (gate.is_set and not job.is_the_reference):
            reporter.facts(Facts(gate_doubts=_doubts(job)))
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
                failures.append(
                    f"{_in_words(name)} is {metrics[name]:.4f}, and gate.min_{name} is {floor}. "
                    "Compress less."
                )
        if gate.reference and not gate.write_reference:
            lines = reference.misses(gate.reference, metrics, is_alone=job.is_the_reference)
            failures += [f"The job differs from {gate.reference}:", *lines] if lines else []
        elif gate.reference and not failures:
            written = own_figures(metrics) if job.is_the_reference else metrics
            reference.write(gate.reference, written, job.task_metrics)
            job.reporter.note(f"Wrote the reference {gate.reference}.")
        return _verdict(failures)


def _verdict(failures: list[str]) -> Metrics:
    if failures:
        raise GateError("\n".join(failures))
    return {}


def _doubts(job: Job) -> list[str]:
    """Returns a sentence for each limit that lies within its metric's 95% interval."""
    metrics, doubts = job.metrics, []
    for name, limit in job.drop_limits.items():
        low, high = metrics.get(f"{name}_low", -math.inf), metrics.get(f"{name}_high", math.inf)
        if name in metrics and low <= limit < high:
            doubts.append(
                f"The {job.task.unit_name} are too few to be sure: the 95% interval of the drop in "
                f"{name.removesuffix('_drop').replace('_', ' ')} runs from {low:.4f} to "
                f"{high:.4f}, and the limit is {limit}."
            )
    for name, floor in job.config.gate.floors.items():
        units, count = job.task.unit_name, metrics["eval_samples"]
        if f"{name}_prompts" in metrics:
            units, count = "prompts", metrics[f"{name}_prompts"]
        # No values from 0 to 1 vary more than a share with their mean does.
        share = min(max(metrics[name], 0), 1)
        if abs(share - floor) < scipy.stats.norm.ppf(0.975) * math.sqrt(
            floor * (1 - floor) / count
        ):
            doubts.append(
                f"The {units} may be too few to be sure: {name} is {share:.3f} on {count} of them, "
                f"and the limit is {floor}."
            )
    return doubts


def _in_words(metric: str) -> str:
    return metric.replace("_", " ").capitalize()
