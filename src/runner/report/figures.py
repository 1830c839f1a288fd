"""How quality and speed are shown, the same in a job's summary and in a sweep's report."""

import math
from typing import NamedTuple

from runner.config import TASK_PREFIX
from runner.records.result import Metrics, Result

# Two timings of one model differ by about this much.
TIMING_NOISE = 0.05
SPELLINGS = {"f1": "F1", "rmse": "RMSE", "top5": "top-5", "ndcg@10": "nDCG@10", "mrr@10": "MRR@10"}
SPELLINGS |= {"wer": "WER", "cer": "CER"}


def metric_words(name: str) -> str:
    """Returns a metric's name as a sentence spells it."""
    if name.startswith(TASK_PREFIX):
        return name
    return " ".join(SPELLINGS.get(word, word) for word in name.replace("_at_", "@").split("_"))


def metric_title(name: str) -> str:
    words = metric_words(name)
    return words if words.startswith((TASK_PREFIX, "nDCG")) else words[0].upper() + words[1:]


class Scale(NamedTuple):
    greater_is_better: bool = True
    is_fraction: bool = True  # False: it is an error in its own unit, whose drop is relative


def scale_of(result: Result, name: str | None = None) -> Scale:
    """Returns the scale of one of the task's metrics, by default of the quality."""
    if name is None:
        quality = result.quality_metric or {"name": "", "greater_is_better": True}
        name, higher = quality["name"], quality["greater_is_better"]
    else:
        higher = result.facts.task_metrics.get(name, True)
    return Scale(higher, higher or name in result.facts.error_rates)


def metric_value(value: float, is_fraction: bool) -> str:
    return format(value, ".2%" if is_fraction else "#.5g")


def metric_drop(drop: float, is_fraction: bool) -> str:
    """A loss is positive wherever it is shown, as it is in `quality_drop` and in a gate."""
    drop = round(drop, 9)  # so that one drop, computed in two ways, rounds in one direction
    return f"{drop * 100:z.2f} points" if is_fraction else f"{drop:z.1%}"


def f32_is_faster(metrics: Metrics) -> bool:
    return "speedup" in metrics and metrics.get("speedup_vs_f32", math.inf) < metrics["speedup"]


def against_faster_baseline(metrics: Metrics) -> Metrics:
    """Returns a copy in which `speedup` and the baseline's timings are the faster baseline's.

    OpenVINO runs the baseline in bf16 on any CPU that has it, even where that is slower than f32.
    """
    # A job of an earlier release timed only the median, which then stands for the mean.
    medians = (name for name in ("latency_ms", "baseline_latency_ms") if name in metrics)
    shown = {name.replace("_ms", "_mean_ms"): metrics[name] for name in medians} | metrics
    if f32_is_faster(metrics):
        share = metrics["speedup_vs_f32"] / metrics["speedup"]
        factors = dict.fromkeys(["baseline_latency_ms", "baseline_latency_mean_ms"], share)
        factors["baseline_tokens_per_second"] = 1 / share
        shown |= {name: shown[name] * by for name, by in factors.items() if name in shown}
        shown["speedup"] = metrics["speedup_vs_f32"]
    best = {
        "first_token_ms": min,
        "query_latency_ms": min,
        "latency_p95_ms": min,
        "throughput": max,
    }
    for timing, better in best.items():
        if f"f32_{timing}" in metrics:
            both = (metrics[f"{one}_{timing}"] for one in ("baseline", "f32"))
            shown[f"baseline_{timing}"] = better(both)
    return shown


def speed_verdict(speedup: float) -> str:
    if speedup >= 1 + TIMING_NOISE:
        return f"{speedup:.2f}x as fast"
    if speedup > 1 - TIMING_NOISE:
        return f"no faster ({speedup:.2f}x)"
    return f"slower ({1 / speedup:.2f}x the time)"
