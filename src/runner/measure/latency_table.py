"""What each size of each sublayer costs on the deployment runtime."""

import numpy as np
from pydantic import BaseModel

from runner.records.result import Record


class Curve(BaseModel):
    counts: list[int]  # of units, from none to all
    milliseconds: list[float]

    def by_count(self) -> np.ndarray:
        return np.interp(np.arange(self.counts[-1] + 1), self.counts, self.milliseconds)


class Latencies(Record):
    file_name = "latencies.json"

    baseline_ms: float  # the baseline's own IR, timed in turn with the rest
    fastest_baseline_ms: float | None = None  # where it is faster in f32 than in bf16
    rest_ms: float  # all but the sublayers: the embeddings and the head, say
    sublayers: dict[str, Curve]

    @property
    def unpruned_ms(self) -> float:
        return self.rest_ms + sum(curve.milliseconds[-1] for curve in self.sublayers.values())
