"""A sweep's jobs as the rows of one table, for the console, the CSV and the page."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from runner.core.events import USELESS_BASELINE, USELESS_MODEL
from runner.core.result import SCORED, Metrics, Result
from runner.core.sweep_record import Sweep
from runner.report.figures import against_faster_baseline

COSTS = ("latency_ms", "size_mb")


@dataclass
class Row:
    job: str  # its folder, relative to the sweep's; or "baseline"
    status: str
    settings: dict[str, str]
    metrics: Metrics
    error: str = ""
    warnings: Sequence[tuple[str, str]] = ()  # each with its code first
    quality: str | None = None  # the metric's name
    greater_is_better: bool = True
    scored_on: tuple[str, str] = ("", "")  # in words, and a digest; rows that share it compare
    can_ship: bool = False
    fronts: set[str] = field(default_factory=set)  # the costs against which nothing beats it


def can_ship(result: Result) -> bool:
    return result.status == "finished" and USELESS_MODEL not in result.warning_codes


def rows_of(sweep: Sweep) -> list[Row]:
    """Returns the baselines' rows, then the jobs', with only the settings that differ."""
    results = sweep.results()
    settings = [dict(p for one in result.overrides for p in _settings(one)) for result in results]
    keys = dict.fromkeys(key for own in settings for key in own)
    differing = [key for key in keys if len({own.get(key) for own in settings}) > 1]
    rows = []
    for job, result, own in zip(sweep.jobs, results, settings, strict=True):
        row = Row(job, result.status, {key: own.get(key, "") for key in differing}, {})
        row.error, row.can_ship = result.error or "", can_ship(result)
        row.warnings = list(zip(result.warning_codes, result.warnings, strict=True))
        if result.status in SCORED:
            row.metrics, row.scored_on = result.metrics, _scored_on(result)
            if metric := result.quality_metric:
                row.quality, row.greater_is_better = metric["name"], metric["greater_is_better"]
        rows.append(row)
    rows = [*_baselines(rows), *rows]
    for group in comparable(rows).values():
        for cost in COSTS:
            for row in pareto_front([row for row in group if row.can_ship], cost):
                row.fronts.add(cost)
    return rows


def _scored_on(result: Result) -> tuple[str, str]:
    count, data = result.metrics.get("eval_samples"), result.environment.get("data", "the data")
    units = result.environment.get("unit_name", "rows")
    return f"{count} {units} of {Path(data).name}", result.environment.get("eval_digest", "")


def comparable(rows: Sequence[Row]) -> dict[tuple[str, tuple[str, str]], list[Row]]:
    """Groups the rows by their quality metric and the data that it was measured on."""
    groups = defaultdict(list)
    for row in rows:
        if row.quality:
            groups[row.quality, row.scored_on].append(row)
    return groups


def pareto_front(rows: Sequence[Row], cost: str) -> list[Row]:
    """Returns the rows that no other beats in both quality and cost, cheapest first."""

    def place(row: Row) -> tuple[float, float]:
        return row.metrics[cost], row.metrics["quality"] * (-1 if row.greater_is_better else 1)

    front: list[Row] = []
    for row in sorted((row for row in rows if cost in row.metrics), key=place):
        if not front or place(row)[1] < place(front[-1])[1] or place(row) == place(front[-1]):
            front.append(row)
    return front


def _baselines(rows: Sequence[Row]) -> Iterator[Row]:
    groups = defaultdict(list)
    for row in rows:
        if row.quality:
            own = (row.metrics.get(f"baseline_{name}") for name in ("quality", "size_mb"))
            groups[(row.quality, row.scored_on, *own)].append(row)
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
        metrics[str(first.quality)] = metrics["quality"]
        # Where there are several baselines, the settings that their jobs share tell them apart.
        shared = dict.fromkeys(first.settings, "")
        for key, value in first.settings.items() if len(groups) > 1 else ():
            if not key.startswith("algorithm") and all(row.settings[key] == value for row in group):
                shared[key] = value
        is_sound = USELESS_BASELINE not in dict(first.warnings)
        baseline = replace(first, job="baseline", status="", settings=shared, metrics=metrics)
        yield replace(baseline, error="", warnings=(), can_ship=is_sound, fronts=set())


def _settings(override: str) -> Iterator[tuple[str, str]]:
    key, _, text = override.partition("=")
    value: Any = text
    if text.startswith("{"):
        with suppress(HydraException):
            value = OverridesParser.create().parse_overrides([override])[0].value()
    if isinstance(value, Mapping):
        yield from ((f"{key.lstrip('+')}.{name}", str(item)) for name, item in value.items())
    else:
        yield key.lstrip("+"), text
