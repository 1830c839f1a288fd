"""Puts the timings of a table's jobs on one scale, although they were taken minutes apart."""

from collections.abc import Mapping

from runner.records.result import Metrics
from runner.report.figures import against_faster_baseline

DRIFT = 1.2  # the ratio between two jobs' scales from which the report warns
MEAN = "latency_mean_ms"
OF_THE_SAME_CALLS = (MEAN, "latency_ms", "latency_p95_ms")
TIMINGS = (*OF_THE_SAME_CALLS, "query_latency_ms", "first_token_ms", "load_seconds")
RATES = ("throughput", "tokens_per_second")


def on_one_scale(
    jobs: Mapping[str, Metrics], again: Mapping[str, Mapping[str, float]]
) -> dict[str, Metrics]:
    """Takes jobs that timed one baseline, and the timings of those that were timed `again`.

    Each job keeps its ratios to the baseline, whose own timings become those of the quietest job.
    """
    shown = {job: against_faster_baseline(metrics) for job, metrics in jobs.items()}
    quietest = dict(min(shown.values(), key=lambda metrics: metrics[f"baseline_{MEAN}"]))
    timed = {job: again[job].get(MEAN, again[job]["latency_ms"]) for job in jobs if job in again}
    for job in list(timed)[:1]:
        _scale(quietest, "baseline_", timed[job] * again[job]["speedup"])
    for job, metrics in shown.items():
        metrics["job_latency_ms"] = metrics["latency_ms"]
        for name in (*TIMINGS, *RATES):
            if (twin := f"baseline_{name}") in metrics and twin in quietest:
                if quietest[twin] != metrics[twin]:
                    metrics[name] *= quietest[twin] / metrics[twin]
                metrics[twin] = quietest[twin]
        if job in timed:
            _scale(metrics, "", timed[job])
        change = metrics[f"baseline_{MEAN}"] / metrics[MEAN] / metrics["speedup"]
        for name in {"speedup", "speedup_vs_f32", "speedup_vs_fastest"} & set(metrics):
            metrics[name] *= change
    return shown


def _scale(metrics: Metrics, prefix: str, latency: float) -> None:
    """Sets a mean latency, and moves the figures that come from the same calls with it."""
    factor = latency / metrics[prefix + MEAN]
    rate = "throughput" if "query_latency_ms" in metrics else "tokens_per_second"
    factors = dict.fromkeys(OF_THE_SAME_CALLS, factor) | {rate: 1 / factor}
    for name, by in factors.items():
        if prefix + name in metrics:
            metrics[prefix + name] *= by


def drift_warning(jobs: Mapping[str, Metrics]) -> str | None:
    scales = {
        job: metrics["job_latency_ms"] / metrics["latency_ms"]
        for job, metrics in jobs.items()
        if "job_latency_ms" in metrics
    }
    if not scales or (spread := max(scales.values()) / min(scales.values())) < DRIFT:
        return None
    return (
        f"The machine's speed drifted: it was {spread:.1f} times as slow while job "
        f"{max(scales, key=scales.__getitem__)} was timed as for job "
        f"{min(scales, key=scales.__getitem__)}. The table corrects for that, and each job's own "
        "result.json does not. Before you rely on a small difference, time the models again on "
        "an idle machine with python -m runner.evaluate."
    )


def timed_again(own: Metrics, mean_ms: float, speedup: float) -> dict[str, float]:
    """Returns a job's entry among a sweep's timings. Its median keeps its ratio to its mean."""
    ratio = own["latency_ms"] / own[MEAN] if MEAN in own else 1  # a job may have timed nothing
    return {MEAN: mean_ms, "latency_ms": mean_ms * ratio, "speedup": speedup}
