"""Quality against a cost, as SVG. No text of the user's goes into it."""

import io
from collections.abc import Sequence

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, PercentFormatter

from runner.records.result import Result
from runner.report.figures import Scale, metric_title, metric_words
from runner.report.points import PointRow
from runner.report.rows import Row, pareto_front

TITLES = {"latency_mean_ms": "Mean latency (ms)", "size_mb": "Size (MB)"}
BLUE, GREY, RED, GOLD = "#1f63b5", "#8a919c", "#c4382d", "#e0a000"
MAX_LABELLED = 24


def plot(
    rows: Sequence[Row], cost: str, winner: str | None, descent: Sequence[PointRow] = ()
) -> str:
    if not (rows := [row for row in rows if cost in row.metrics]):
        return ""
    title, scale = metric_title(str(rows[0].quality)), rows[0].scale
    front = pareto_front([row for row in rows if row.can_ship], cost)
    jobs = [row for row in rows if row.job != "baseline"]
    figure = Figure((5.6, 3.7), layout="constrained")
    axes = figure.subplots()

    def points(some: Sequence[Row]) -> tuple[list[float], list[float]]:
        return [row.metrics[cost] for row in some], [row.metrics["quality"] for row in some]

    axes.plot(*points(front), color=BLUE, drawstyle="steps-post", linewidth=1, zorder=1)
    kinds = [
        ("Winner", [row for row in jobs if row.job == winner], "*", GOLD, 330),
        ("Baseline", [row for row in rows if row.job == "baseline"], "s", "black", 40),
        ("Pareto front", [row for row in jobs if cost in row.fronts], "o", BLUE, 36),
        ("Others", [row for row in jobs if row.can_ship and cost not in row.fronts], "o", GREY, 24),
        ("Missed a gate, or flagged", [row for row in jobs if not row.can_ship], "x", RED, 36),
    ]
    for label, some, marker, colour, size in kinds:
        if some:
            axes.scatter(*points(some), size, colour, marker=marker, label=label, zorder=2)
    labelled = jobs if len(jobs) <= MAX_LABELLED else front[:MAX_LABELLED]
    for row in labelled:
        place = row.metrics[cost], row.metrics["quality"]
        if "quality_drop_low" in row.metrics:
            start = row.metrics["baseline_quality"]
            drops = (row.metrics[f"quality_drop_{end}"] for end in ("high", "low"))
            ends = (_after(start, drop, scale) for drop in drops)
            axes.vlines(place[0], next(ends), next(ends), color=GREY, linewidth=0.7, zorder=0)
        if row.job.isascii() and row.job.isdigit():
            axes.annotate(row.job, place, (7, 5), textcoords="offset points", fontsize=9)
    widest = max(row.metrics[cost] for row in rows)
    if descent and (baseline := next((row for row in rows if row.job == "baseline"), None)):
        widest = max(widest, _plot_descent(axes, baseline, descent, cost))
    axes.set(
        xlabel=TITLES[cost], ylabel=title + " (lower is better)" * (not scale.greater_is_better)
    )
    axes.set_xlim(0, 1.08 * widest)
    if scale.is_fraction:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return _as_svg(figure)


def _after(quality: float, drop: float, scale: Scale) -> float:
    if scale.greater_is_better:
        return min(quality - drop, 1)
    return quality + drop if scale.is_fraction else quality * (1 + drop)


def _plot_descent(axes: Axes, baseline: Row, descent: Sequence[PointRow], cost: str) -> float:
    """Returns the highest cost."""
    start = baseline.metrics["quality"]
    costs = [baseline.metrics[cost] * point.cost_share(cost) for point in descent]
    qualities = [_after(start, point.drop, baseline.scale) for point in descent]
    axes.scatter(costs, qualities, 28, "none", marker="D", edgecolors=GREY, label="On tuning rows")
    for point, place in zip(descent, zip(costs, qualities, strict=True), strict=True):
        axes.annotate(f"p{point.name}", place, (5, -10), textcoords="offset points", fontsize=7)
    return max(costs)


def threshold_plot(result: Result) -> str:
    """Plots a cascade's loss against its speed. Without timings, the early share stands for it."""
    if not (facts := result.facts.cascade):
        return ""
    early, late = (result.metrics.get(f"{branch}_latency_ms") for branch in ("early", "late"))

    def speed(share: float) -> float:
        return late / (share * early + (1 - share) * late) if early and late else 100 * share

    figure = Figure((5.6, 3.7), layout="constrained")
    axes = figure.subplots()
    speeds = [speed(point.early_share) for point in facts.points]
    axes.plot(speeds, [100 * one.drop for one in facts.points], "o-", color=BLUE, label="Loss")
    bound = f"Its {facts.confidence:.0%} bound"
    axes.plot(speeds, [100 * one.bound for one in facts.points], "--", color=GREY, label=bound)
    axes.axhline(100 * facts.budget, color=RED, linewidth=1, label="Budget")
    if chosen := facts.chosen:
        place = speed(chosen.early_share), 100 * chosen.drop
        axes.scatter(*place, 330, GOLD, marker="*", label="Chosen", zorder=3)
    loss = f"Drop in {metric_words(facts.metric)} (points)"
    axes.set(ylabel=loss if facts.by_labels else "Changed answers (%)")
    axes.set(xlabel="Rows answered early (%)")
    if early and late:
        axes.set(xlabel="Estimated speed-up over the second stage, on single rows", xscale="log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.xaxis.set_minor_formatter("")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    return _as_svg(figure)


def _as_svg(figure: Figure) -> str:
    stream = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(stream, format="svg", metadata=metadata)
    return stream.getvalue()[stream.getvalue().index("<svg") :]
