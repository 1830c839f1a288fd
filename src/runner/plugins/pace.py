"""How fast a network runs on this machine, from which a dry run estimates a job's minutes."""

from collections.abc import Iterable
from dataclasses import dataclass

from runner.plugins.example import Example


@dataclass(frozen=True)
class Pace:
    token_seconds: float  # of a forward pass in a batch, for each unit of a row's `length`
    row_seconds: float  # the same for the mean training row
    million_weights: float
    training_rows: int
    calibration_rows: int

    def seconds_for(self, rows: Iterable[Example]) -> float:
        """Returns the time of one forward pass over these rows."""
        return self.token_seconds * sum(row.length for row in rows)
