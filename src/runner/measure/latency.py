"""Times models in alternation, so that a machine's drift hits them all alike."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from runner.core.events import Reporter
from runner.plugins import Engine, Inputs

CALLS_IN_A_TURN = 8
# A model that is deployed alone has warm caches. After another model's turn a small one takes a
# dozen calls to reach that speed, so untimed calls lead into each turn.
LEAD_IN_MS, MOST_LEAD_IN_CALLS = 15, 16
MIN_PASSES = 2
# Longer calls take turns one by one, since a burst of load could cover one model's whole turn.
LONG_CALL_MS = 50
# A timing takes at most this many times its seconds, unless a few calls alone take longer.
LIMIT_FACTOR, LEAST_LIMIT_SECONDS = 5, 5


def median_latencies_ms(
    runtimes: Mapping[str, Engine],
    batches: Mapping[str, Sequence[Inputs]],
    seconds: float,
    reporter: Reporter,
) -> dict[str, float]:
    timed = timings_ms(runtimes, batches, seconds, reporter)
    return {name: statistics.median(chain(*passes)) for name, passes in timed.items()}


def timings_ms(
    runtimes: Mapping[str, Engine],
    batches: Mapping[str, Sequence[Inputs]],
    seconds: float,
    reporter: Reporter,
    repeats: int = 1,
    places: Sequence[int] | None = None,
) -> dict[str, list[list[float]]]:
    """Returns each model's time for each pass and batch, after at least `seconds` in all.

    A short call's time is the mean of `repeats` in a row, of which only the first changes shape.
    It times the batches at `places`, which by default are as many as the time limit allows.
    """
    end = time.perf_counter() + limit_seconds(seconds)
    if places is None:
        places = affordable_places(runtimes, batches, seconds, reporter)
    adapted = {
        name: [
            runtime.adapt(batches[name][place]) for place in places if place < len(batches[name])
        ]
        for name, runtime in runtimes.items()
    }
    calls, lead_in = dict.fromkeys(runtimes, 1), dict.fromkeys(runtimes, 0)

    def one_pass(turn: int) -> dict[str, list[float]]:
        timings: dict[str, list[float]] = {name: [] for name in runtimes}
        for first in range(0, len(places), turn):
            for name, runtime in runtimes.items():
                for place in range(first - lead_in[name], first):
                    runtime.infer(adapted[name][place % len(adapted[name])])
                for inputs in adapted[name][first : first + turn]:
                    before = time.perf_counter()
                    for _ in range(calls[name]):
                        runtime.infer(inputs)
                    timings[name].append(1000 * (time.perf_counter() - before) / calls[name])
        return timings

    warm_up = one_pass(CALLS_IN_A_TURN)
    short = [name for name, own in warm_up.items() if statistics.median(own) <= LONG_CALL_MS]
    calls |= dict.fromkeys(short, repeats)
    for name, own in warm_up.items() if len(runtimes) > 1 else ():
        lead_in[name] = min(int(LEAD_IN_MS / max(min(own), 1e-3)), MOST_LEAD_IN_CALLS)
    turn, fewest = (CALLS_IN_A_TURN, MIN_PASSES) if short else (1, MIN_PASSES + 1)
    passes = repeat_for(partial(one_pass, turn), seconds, fewest, reporter, end)
    return {name: [one[name] for one in passes] for name in runtimes}


def limit_seconds(seconds: float) -> float:
    return max(LIMIT_FACTOR * seconds, LEAST_LIMIT_SECONDS)


def affordable_places(
    runtimes: Mapping[str, Engine],
    batches: Mapping[str, Sequence[Inputs]],
    seconds: float,
    reporter: Reporter,
    kinds: Sequence[Any] | None = None,
) -> list[int]:
    """Returns the batches that fit in the time limit, evenly spread over their kinds and sizes."""
    most = max((batches[name] for name in runtimes), key=len)
    sizes = [max(array.size for array in batch.values()) for batch in most]
    by_size = sorted(range(len(most)), key=sizes.__getitem__)
    seconds_for_a_pass = limit_seconds(seconds) / (MIN_PASSES + 1)
    for _ in range(2):  # a model's first call also builds its kernels
        start = time.perf_counter()
        for name, runtime in runtimes.items():
            runtime.infer(
                runtime.adapt(batches[name][by_size[len(most) // 2] % len(batches[name])])
            )
        count = max(int(seconds_for_a_pass / max(time.perf_counter() - start, 1e-9)), 1)
        if count >= len(most):
            return list(range(len(most)))
    reporter.note(
        f"The calls are slow, so {count} of {len(most)} batches are timed. To time them all, "
        "raise benchmark.seconds."
    )
    ordered = by_size if kinds is None else sorted(by_size, key=kinds.__getitem__)
    return sorted(ordered[int((number + 0.5) * len(most) / count)] for number in range(count))


def repeat_for(
    one_pass: Callable[[], Any], seconds: float, fewest: int, reporter: Reporter, end: float
) -> list[Any]:
    """Returns each pass's result. Run one pass first, in which each shape's kernels are built.

    No pass but the first starts if it would last beyond `end`, a time of `time.perf_counter`.
    """
    passes, start = list[Any](), time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or len(passes) < fewest:
        if passes and start + elapsed + elapsed / len(passes) > end:
            break
        reporter.progress("Timing", min(elapsed, seconds), seconds)
        passes.append(one_pass())
    return passes


def mean_of_medians(passes: Sequence[Sequence[float]]) -> float:
    """Returns the mean over the batches of each batch's median time."""
    return float(np.median(passes, 0).mean())


def save_batches(batches: Sequence[Inputs], file: Path) -> None:
    arrays: Any = {f"{n}/{name}": one[name] for n, one in enumerate(batches) for name in one}
    np.savez(file, **arrays)


def load_batches(file: Path) -> list[Inputs]:
    batches = defaultdict[str, Inputs](dict)
    with np.load(file) as arrays:
        for key, array in arrays.items():
            number, _, name = key.partition("/")
            batches[number][name] = array
    return list(batches.values())
