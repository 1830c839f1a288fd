"""A sweep's jobs as the rows of one table, for the console, the CSV and the page."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from runner.core.events import DO_NOT_SHIP
from runner.core.result import Metrics, Result
from runner.core.sweep_record import Sweep
from runner.report.speed import against_faster_baseline

SCORED = ("finished", "gate_failed")
COSTS = ("latency_ms", "size_mb")
QUALITIES = {"accuracy": 1, "perplexity": -1, "agreement": 1}  # by preference; 1: more is better


@dataclass
class Row:
    job: str  # its folder, relative to the sweep's; or "baseline"
    status: str
    settings: dict[str, str]
    metrics: Metrics
    error: str = ""
    warnings: Sequence[str] = ()
    scored_on: tuple[str, str] = ("", "")  # in words, and a digest; rows that share it compare
    can_ship: bool = False
    fronts: set[str] = field(default_factory=set)  # the costs against which nothing beats it

    @property
    def quality(self) -> str | None:
        return next((name for name in QUALITIES if name in self.metrics), None)


def is_flagged(result: Result) -> bool:
    return any(DO_NOT_SHIP in warning for warning in result.warnings)


def rows_of(sweep: Sweep) -> list[Row]:
    """The baselines first. Each row has only the settings that differ between jobs."""
    results = sweep.results()
    settings = [
        dict(pair for one in result.overrides for pair in _settings(one)) for result in results
    ]
    keys = dict.fromkeys(key for own in settings for key in own)
    differing = [key for key in keys if len({own.get(key) for own in settings}) > 1]
    rows = [
        Row(
            job,
            result.status,
            {key: own.get(key, "") for key in differing},
            result.metrics if result.status in SCORED else {},
            result.error or "",
            result.warnings,
            _scored_on(result),
            can_ship=result.status == "finished" and not is_flagged(result),
        )
        for job, result, own in zip(sweep.jobs, results, settings, strict=True)
    ]
    rows = [*_baselines(rows), *rows]
    for group in comparable(rows).values():
        for cost in COSTS:
            for row in pareto_front([row for row in group if row.can_ship], cost):
                row.fronts.add(cost)
    return rows


def _scored_on(result: Result) -> tuple[str, str]:
    count, data = result.metrics.get("eval_samples"), result.environment.get("data", "the data")
    return f"{count} rows of {Path(data).name}", result.environment.get("eval_digest", "")


def comparable(rows: Sequence[Row]) -> dict[tuple[str, tuple[str, str]], list[Row]]:
    """By the measure of quality, and what it was measured on."""
    groups = defaultdict(list)
    for row in rows:
        if row.quality:
            groups[row.quality, row.scored_on].append(row)
    return groups


def pareto_front(rows: Sequence[Row], cost: str) -> list[Row]:
    """From the cheapest. No other row is as good in both quality and cost, and better in one."""

    def place(row: Row) -> tuple[float, float]:
        return row.metrics[cost], -QUALITIES[str(row.quality)] * row.metrics[str(row.quality)]

    front: list[Row] = []
    for row in sorted((row for row in rows if cost in row.metrics), key=place):
        if not front or place(row)[1] < place(front[-1])[1] or place(row) == place(front[-1]):
            front.append(row)
    return front


def _baselines(rows: Sequence[Row]) -> Iterator[Row]:
    groups = defaultdict(list)
    for row in rows:
        if row.quality:
            own = (row.metrics.get(f"baseline_{name}") for name in (row.quality, "size_mb"))
            groups[(row.scored_on, *own)].append(row)
    for group in groups.values():
        # Each job timed it afresh. One job's timings stand for all, so that they fit together.
        shown = {row.job: against_faster_baseline(row.metrics) for row in group}
        timed = [row for row in group if "baseline_latency_ms" in row.metrics]
        timed.sort(key=lambda row: shown[row.job]["baseline_latency_ms"])
        first = timed[(len(timed) - 1) // 2] if timed else group[0]
        metrics: Metrics = {
            name.removeprefix("baseline_"): value
            for name, value in shown[first.job].items()
            if name.startswith("baseline_")
        }
        if first.quality == "agreement":
            metrics["agreement"] = 1
        # Where there are several baselines, the settings that their jobs share tell them apart.
        shared = {
            key: value
            if len(groups) > 1
            and not key.startswith("algorithm")
            and all(row.settings[key] == value for row in group)
            else ""
            for key, value in first.settings.items()
        }
        is_sound = not any(
            text.startswith("The baseline") and ("chance" in text or "one class" in text)
            for text in first.warnings
        )
        yield Row("baseline", "", shared, metrics, scored_on=first.scored_on, can_ship=is_sound)


def _settings(override: str) -> Iterator[tuple[str, str]]:
    key, _, text = override.partition("=")
    value: Any = text
    if text.startswith("{"):
        try:
            value = OverridesParser.create().parse_overrides([override])[0].value()
        except HydraException:
            value = text
    if isinstance(value, Mapping):
        yield from ((f"{key.lstrip('+')}.{name}", str(item)) for name, item in value.items())
    else:
        yield key.lstrip("+"), text
