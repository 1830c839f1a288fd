"""A sweep's jobs as the rows of one table, for the console, the CSV and the page."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from runner.core.events import NOT_TO_SHIP, USELESS_BASELINE
from runner.records.result import SCORED, Metrics, Result
from runner.records.sweep import Sweep
from runner.report.figures import Scale, scale_of
from runner.report.timings import on_one_scale

COSTS = ("latency_mean_ms", "size_mb")


@dataclass
class Row:
    job: str  # its folder, relative to the sweep's; or "baseline"
    status: str
    settings: dict[str, str]
    metrics: Metrics
    error: str = ""
    warnings: Sequence[tuple[str, str]] = ()  # each with its code first
    quality: str | None = None  # the metric's name
    scale: Scale = field(default_factory=Scale)
    scored_on: tuple[str, str] = ("", "")  # in words, and a digest; rows that share it compare
    can_ship: bool = False
    result: Result | None = None  # None for a baseline's row
    timing_key: str = ""  # rows that share it timed the same baseline on the same work
    fronts: set[str] = field(default_factory=set)  # the costs against which nothing beats it


def can_ship(result: Result) -> bool:
    return result.status == "finished" and NOT_TO_SHIP.isdisjoint(result.warning_codes)


def rows_of(sweep: Sweep) -> list[Row]:
    """Returns the baselines' rows, then the jobs', with only the settings that differ."""
    results = sweep.results()
    settings = [dict(p for one in result.overrides for p in _settings(one)) for result in results]
    keys = dict.fromkeys(key for own in settings for key in own)
    differing = [key for key in keys if len({own.get(key) for own in settings}) > 1]
    if sweep.search:  # a descent's many settings are in each job's own files
        differing = ["algorithm"]
    rows = []
    for job, result, own in zip(sweep.jobs, results, settings, strict=True):
        row = Row(job, result.status, {key: own.get(key, "") for key in differing}, {})
        row.error, row.can_ship, row.result = result.error or "", can_ship(result), result
        row.timing_key = result.facts.timing_key
        row.warnings = list(zip(result.warning_codes, result.warnings, strict=True))
        if result.status in SCORED:
            row.metrics, row.scored_on = result.metrics, _scored_on(result)
            if metric := result.quality_metric:
                row.quality, row.scale = metric["name"], scale_of(result)
        rows.append(row)
    groups = _by_baseline(rows)
    for group in groups:
        if timed := {row.job: row.metrics for row in group if "baseline_latency_ms" in row.metrics}:
            # Without the key, as in an older sweep, the jobs may have timed different work.
            sets = [timed] if group[0].timing_key else [{job: own} for job, own in timed.items()]
            again = sweep.finals | sweep.timings
            scaled = {job: own for one in sets for job, own in on_one_scale(one, again).items()}
            for row in group:
                row.metrics = scaled.get(row.job, row.metrics)
    if not sweep.is_evaluation:  # whose first job is the baseline
        rows = [*_baselines(groups), *rows]
    for group in comparable(rows).values():
        for cost in COSTS:
            for row in pareto_front([row for row in group if row.can_ship], cost):
                row.fronts.add(cost)
    return rows


def _scored_on(result: Result) -> tuple[str, str]:
    count, data = result.metrics.get("eval_samples"), result.facts.data or "the data"
    units = result.facts.unit_name
    return f"{count} {units} of {Path(data).name}", result.facts.eval_digest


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
        sign = -1 if row.scale.greater_is_better else 1
        return row.metrics[cost], sign * row.metrics["quality"]

    front: list[Row] = []
    for row in sorted((row for row in rows if cost in row.metrics), key=place):
        if not front or place(row)[1] < place(front[-1])[1] or place(row) == place(front[-1]):
            front.append(row)
    return front


def _by_baseline(rows: Sequence[Row]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        if row.quality:
            own = (row.metrics.get(f"baseline_{name}") for name in ("quality", "size_mb"))
            groups[(row.quality, row.scored_on, row.timing_key, *own)].append(row)
    return list(groups.values())


def _baselines(groups: Sequence[Sequence[Row]]) -> Iterator[Row]:
    for group in groups:
        first = min(group, key=lambda row: row.metrics.get("baseline_latency_ms", math.inf))
        metrics: Metrics = {
            name.removeprefix("baseline_"): value
            for name, value in first.metrics.items()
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
        yield replace(baseline, error="", warnings=(), can_ship=is_sound, fronts=set(), result=None)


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
