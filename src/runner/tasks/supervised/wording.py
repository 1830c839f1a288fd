"""What a summary says of a classifier."""

import scipy  # its submodules load on first use, so planning stays quick

from runner.config import Config
from runner.plugins import Wording
from runner.records.result import Result


class ClassifierWording(Wording):
    def notes(self, result: Result, config: Config) -> list[str]:
        """A model without a baseline has no drop, whose interval would show how few rows it had."""
        if not result.is_the_reference or "accuracy" not in result.metrics:
            return []
        rows = int(result.metrics["eval_samples"])
        right = round(result.metrics["accuracy"] * rows)
        low, high = scipy.stats.binomtest(right, rows).proportion_ci()
        return [f"The accuracy's 95% interval runs from {low:.1%} to {high:.1%}."]
