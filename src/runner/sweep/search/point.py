"""A model that a search has made, and scored on the tuning rows."""

from dataclasses import dataclass

from runner.records.result import Result
from runner.report.points import budget_used


@dataclass(frozen=True)
class Point:
    algorithms: list[str]
    settings: list[str]
    result: Result
    gain: float  # over the baseline, in what the search is for

    @property
    def overrides(self) -> list[str]:
        return overrides_of(self.algorithms, self.settings)

    @property
    def keeps_the_budget(self) -> bool:
        return budget_used(self.result) <= 1

    @property
    def early_share(self) -> float:
        cascade = self.result.facts.cascade
        return cascade.chosen.early_share if cascade and cascade.chosen else 0


def overrides_of(algorithms: list[str], settings: list[str]) -> list[str]:
    listed = algorithms[0] if len(algorithms) == 1 else f"[{','.join(algorithms)}]"
    return [f"algorithm={listed}", *settings, "tuning.enabled=true"]


def fastest_within_the_budget(points: list[Point]) -> list[Point]:
    kept = [point for point in points if point.keeps_the_budget]
    return sorted(kept, key=lambda point: -point.gain)
