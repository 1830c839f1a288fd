"""The points of a search's descent, which are scored on tuning rows, for its report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from runner.records.result import SCORED, Result
from runner.records.sweep import Sweep
from runner.report.figures import against_faster_baseline, speed_verdict

HEADINGS = ("Point", "Model", "Tuning drop", "Its bound", "In the budget", "MB", "Speed-up")
METHODS = {
    "paired": "",
    "made_up": " They are made from the corpus, so real queries may lose more.",
}


@dataclass(frozen=True)
class PointRow:
    name: str  # its folder's
    result: Result

    @property
    def drop(self) -> float:
        return self.result.metrics["tuning_quality_drop"]

    @property
    def bound(self) -> float:
        return self.result.metrics["tuning_quality_drop_bound"]

    def cost_share(self, cost: str) -> float:
        """Returns its latency or its size, as a share of the baseline's."""
        return 1 / gain_of(self.result, is_for_size=cost == "size_mb")


def budget_used(result: Result) -> float:
    """Returns the largest share of a limit that a bound on the tuning rows takes."""
    has_a_sound_export = result.status == "finished" or "quality_drop" in result.metrics
    return result.metrics.get("tuning_budget_used", math.inf) if has_a_sound_export else math.inf


def gain_of(result: Result, *, is_for_size: bool) -> float:
    """Returns how many times smaller or faster than the baseline a job's model is, or 0."""
    if result.status not in SCORED:
        return 0
    metrics = against_faster_baseline(result.metrics)
    return metrics["baseline_size_mb"] / metrics["size_mb"] if is_for_size else metrics["speedup"]


def point_sentence(result: Result) -> str:
    metrics = result.metrics
    if result.status not in SCORED or "tuning_budget_used" not in metrics:
        return ""
    verdict = "within" if budget_used(result) <= 1 else "not surely within"
    return (
        f"The model is {speed_verdict(gain_of(result, is_for_size=False))} as the baseline. On the "
        f"tuning rows it loses {metrics['tuning_quality_drop']:.4f}, with a bound of "
        f"{metrics['tuning_quality_drop_bound']:.4f}, which is {verdict} the budget."
    )


def tuning_note(result: Result) -> str:
    """Says how a job's drop on the tuning rows was estimated."""
    if not (facts := result.facts.tuning):
        return ""
    note = (
        f"On {facts.rows:,} tuning rows that it was not trained on, the model loses "
        f"{result.metrics['tuning_quality_drop']:.4f}, and at most "
        f"{result.metrics['tuning_quality_drop_bound']:.4f} with {facts.confidence:.0%} confidence."
    )
    if facts.are_memorised:
        note += " The baseline has memorised those rows, so that is cautious."
    few = " They are too few to promise the budget. Give more training rows."
    return note + METHODS[facts.method] + ("" if facts.is_promised else few)


def points_of(sweep: Sweep) -> list[PointRow]:
    """Returns the points that were scored."""
    rows = (PointRow(result.folder.name, result) for result in sweep.point_results())
    return [row for row in rows if row.result.status in SCORED]


def point_cells(points: Sequence[PointRow]) -> list[list[str]]:
    return [
        [
            f"p{point.name}",
            what_it_is(point.result),
            f"{point.drop:.4f}",
            f"{point.bound:.4f}",
            "yes" if budget_used(point.result) <= 1 else "no",
            f"{point.result.metrics['size_mb']:,.1f}",
            f"{gain_of(point.result, is_for_size=False):.2f}x",
        ]
        for point in points
    ]


def what_it_is(result: Result) -> str:
    metrics, cascade = result.metrics, result.facts.cascade
    parts = ["a student"] if result.facts.student else []
    if share := metrics.get("token_reduction"):
        parts.append(f"{share:.0%} merged")
    if share := metrics.get("sparsity"):
        parts.append(f"{share:.0%} pruned")
    if blocks := metrics.get("num_blocks"):
        parts.append(f"{blocks} blocks")
    if steps := metrics.get("train/steps"):
        parts.append(f"{steps:,} steps")
    parts.append("int8" if metrics.get("num_int8") else "float")
    if cascade and cascade.chosen:
        parts.append(f"{cascade.chosen.early_share:.0%} answered early")
        if cascade.first_stage:
            parts[-1] += " by a student"
    return ", ".join(parts)
