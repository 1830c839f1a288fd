"""Times a sweep's models against each other, so that a change of load cannot reorder them."""

import platform
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import yaml

from runner.config import Config, parse
from runner.core.errors import UserError
from runner.core.events import Reporter
from runner.plugins import Engine, registry
from runner.records.result import CONFIG_FILE, SCORED, TIMED_INPUTS_FILE, Result
from runner.records.sweep import Sweep
from runner.report.figures import against_faster_baseline
from runner.report.timings import timed_again
from runner.runtime.saved_model import SavedModel

# All are in memory at once. A larger sweep is only scaled to one baseline.
MOST_MODELS, MOST_MEGABYTES = 24, 3000


def time_together(sweep: Sweep) -> None:
    """Sets the sweep's `timings`, if its jobs ran on this machine and left their batches."""
    results = {
        job: result
        for job, result in zip(sweep.jobs, sweep.results(), strict=True)
        if result.status in SCORED and (result.folder / TIMED_INPUTS_FILE).exists()
    }
    if together := latencies_together(results):
        sweep.timings = _with_speedups(results, together)


def latencies_together(results: Mapping[str, Result]) -> dict[str, float]:
    """Returns each job's mean latency, or none if they cannot all be timed here."""
    if not all((one.folder / TIMED_INPUTS_FILE).exists() for one in results.values()):
        return {}
    is_here = all(one.facts.host == platform.node() for one in results.values())
    megabytes = sum(result.metrics["size_mb"] for result in results.values())
    if is_here and 1 < len(results) <= MOST_MODELS and megabytes <= MOST_MEGABYTES:
        print("\nTiming the models against each other.", flush=True)
        with suppress(OSError, RuntimeError, UserError):  # such as a model that was deleted
            return _time(results)
    return {}


def _time(results: Mapping[str, Result]) -> dict[str, float]:
    from runner.measure.latency import load_batches, mean_of_medians, timings_ms

    # Only a student has another task than its baseline, and it is then far quicker.
    by_task, batches, seconds = defaultdict[str, dict[str, Engine]](dict), {}, 0.0
    for job, result in results.items():
        config = parse(Config, yaml.safe_load((result.folder / CONFIG_FILE).read_bytes()))
        task = str(result.facts.saved_task or result.facts.task)
        predictor = registry.load("task", task).predictor_class
        by_task[task][job] = predictor.open(SavedModel(result.model_folder), config.runtime)
        batches[job] = load_batches(result.folder / TIMED_INPUTS_FILE)
        seconds = max(seconds, config.benchmark.seconds)
    timed: dict[str, Any] = {}
    for runtimes in by_task.values():
        timed |= timings_ms(runtimes, batches, seconds, Reporter(lambda event: None))
    return {job: mean_of_medians(timed[job]) for job in results}


def _with_speedups(
    results: Mapping[str, Result], together: Mapping[str, float]
) -> dict[str, dict[str, float]]:
    """The baseline is not timed again. Its latency follows from the quietest of its jobs."""
    own = {job: against_faster_baseline(result.metrics) for job, result in results.items()}
    # This timing may have been under load itself, so the quietest job also sets the scale.
    scale = min(1, *(own[job]["latency_mean_ms"] / together[job] for job in results))
    groups, timings = defaultdict(list), {}
    for job, result in results.items():
        groups[result.facts.timing_key].append(job)
    for jobs in groups.values():
        quietest = min(jobs, key=lambda job: own[job]["baseline_latency_mean_ms"])
        baseline = together[quietest] * own[quietest]["speedup"]
        for job in jobs:
            timings[job] = timed_again(own[job], scale * together[job], baseline / together[job])
    return timings
