"""Speed-ups as they are shown: against the faster of the baseline's two timings.

Under `runtime.precision=auto` OpenVINO runs the baseline in bf16 on any CPU that has it, also where
that is slower than f32. A speed-up against that timing would flatter every model.
"""

import math

from runner.core.result import Metrics

# Two timings of one model differ by about this much.
TIMING_NOISE = 0.05


def f32_is_faster(metrics: Metrics) -> bool:
    return "speedup" in metrics and metrics.get("speedup_vs_f32", math.inf) < metrics["speedup"]


def against_faster_baseline(metrics: Metrics) -> Metrics:
    """A copy for display, in which `speedup` and the baseline's timings are the faster one's."""
    shown = dict(metrics)
    if f32_is_faster(metrics):
        share = metrics["speedup_vs_f32"] / metrics["speedup"]
        factors = {"baseline_latency_ms": share, "baseline_tokens_per_second": 1 / share}
        shown |= {name: metrics[name] * by for name, by in factors.items() if name in metrics}
        shown["speedup"] = metrics["speedup_vs_f32"]
    if "f32_first_token_ms" in metrics:
        timings = (metrics[f"{name}_first_token_ms"] for name in ("baseline", "f32"))
        shown["baseline_first_token_ms"] = min(timings)
    return shown


def speed_verdict(speedup: float) -> str:
    if speedup >= 1 + TIMING_NOISE:
        return f"{speedup:.2f}x as fast"
    return f"{'no faster' if speedup > 1 - TIMING_NOISE else 'slower'} ({speedup:.2f}x)"
