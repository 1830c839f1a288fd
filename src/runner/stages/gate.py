"""Fails a job whose saved model misses a limit."""

from pathlib import Path

from runner.errors import GateError
from runner.job import Job
from runner.plugins import Stage
from runner.result import Metrics

# A share of the largest logit. It holds for int8 too while the IR itself is what gets quantized.
EXPORT_TOLERANCE = 0.001


class Gate(Stage):
    def run(self, job: Job, output: Path) -> Metrics:
        gate, metrics = job.config.gate, job.metrics
        failures = []
        tolerance = gate.export_tolerance or EXPORT_TOLERANCE
        if metrics["export_max_rel_diff"] > tolerance:
            failures.append(
                f"The export is wrong: the IR's logits are off by "
                f"{metrics['export_max_rel_diff']:.2g} of the largest logit, and "
                f"gate.export_tolerance is {tolerance}. Do not ship this model."
            )
        if gate.max_accuracy_drop is not None and metrics["accuracy_drop"] > gate.max_accuracy_drop:
            failures.append(
                f"Accuracy dropped by {metrics['accuracy_drop']:.4f}, and gate.max_accuracy_drop "
                f"is {gate.max_accuracy_drop}. Compress less, or train longer."
            )
        if failures:
            raise GateError("\n".join(failures))
        return {}
