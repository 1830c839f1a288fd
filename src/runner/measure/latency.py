"""Times models in alternation, so that a machine's drift hits them all alike."""

import statistics
import time
from collections.abc import Mapping, Sequence

from runner.core.events import Reporter
from runner.plugins import Engine, Inputs

# A turn of several calls lets a model run with warm caches, as it would when deployed alone.
CALLS_IN_A_TURN = 8
MIN_PASSES = 2


def median_latencies_ms(
    runtimes: Mapping[str, Engine],
    batches: Mapping[str, Sequence[Inputs]],
    seconds: float,
    reporter: Reporter,
) -> dict[str, float]:
    """Every model sees each of its batches equally often, for at least `seconds` in all."""
    adapted = {name: list(map(runtime.adapt, batches[name])) for name, runtime in runtimes.items()}

    def one_pass(timings: dict[str, list[float]]) -> None:
        for first in range(0, max(map(len, batches.values())), CALLS_IN_A_TURN):
            for name, runtime in runtimes.items():
                for inputs in adapted[name][first : first + CALLS_IN_A_TURN]:
                    before = time.perf_counter()
                    runtime.infer(inputs)
                    timings.setdefault(name, []).append(time.perf_counter() - before)

    one_pass({})  # the first call at each shape builds its kernels
    timings: dict[str, list[float]] = {}
    start, passes = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds or passes < MIN_PASSES:
        reporter.progress("Timing", min(elapsed, seconds), seconds)
        one_pass(timings)
        passes += 1
    return {name: statistics.median(values) * 1000 for name, values in timings.items()}
