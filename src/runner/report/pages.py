"""The report of a sweep, and that of one job, each as a page that needs nothing else."""

import csv
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from runner.config import Config
from runner.core.spreadsheet import as_written
from runner.records.result import CHANGES_FILE, CLASSES_FILE, PAGE_FILE, Result
from runner.records.sweep import TO_MAKE_AGAIN, Sweep
from runner.report import public, summary
from runner.report.advice import next_step
from runner.report.points import HEADINGS, point_cells, points_of
from runner.report.rows import COSTS, Row, comparable
from runner.report.table import cells
from runner.report.timings import drift_warning

CLASSES_SHOWN, JOBS_WITH_CLASSES = 15, 24


def write_sweep_page(sweep: Sweep, rows: Sequence[Row]) -> None:
    from runner.report.plots import plot

    points = points_of(sweep)
    groups = [
        (scored_on, [plot(group, cost, sweep.winner, points) for cost in COSTS])
        for (_, (scored_on, _)), group in comparable(rows).items()
    ]
    headings, lines = cells(rows, sweep.winner)
    scored = {row.job: row.result for row in rows if row.result and row.quality}
    links = {job: _link(result.model_folder, sweep.folder) for job, result in scored.items()}
    shown = sorted(scored, key=lambda job: job != sweep.winner)[:JOBS_WITH_CLASSES]
    command = "python -m runner.evaluate" if sweep.is_evaluation else "python -m runner -m"
    _write(
        sweep.folder,
        "sweep.html.jinja",
        sweep=sweep,
        command=f"{command} {public.command(sweep.overrides)}",
        verdict=list(map(public_verdict, sweep.verdict)),
        headings=headings,
        table=list(zip(rows, lines, strict=True)),
        links=links,
        point_headings=HEADINGS,
        points=point_cells(points),
        groups=groups,
        drift=drift_warning({row.job: row.metrics for row in rows}),
        conditions=_by_value((job, conditions(result)) for job, result in scored.items()),
        warnings=_by_value((row.job, one) for row in rows for one in row.warnings),
        classes={job: found for job in shown if (found := _classes(scored[job], sweep.folder))},
    )


def public_verdict(sentence: str) -> str:
    if not sentence.startswith(TO_MAKE_AGAIN):
        return public.text(sentence)
    return TO_MAKE_AGAIN + public.command(shlex.split(sentence.removeprefix(TO_MAKE_AGAIN)))


def write_job_page(result: Result, config: Config) -> None:
    remarks = [
        " ".join(summary.gate_verdict(result)),
        public.error(result),
        next_step(result, config),
        summary.demo_notice(result, config),
    ]
    _write(
        result.folder,
        "job.html.jinja",
        result=result,
        name=Path(config.model.id).name,
        command=None if config.evaluation.reference else public.command(result.overrides),
        link=_link(result.model_folder, result.folder),
        comparison=summary.comparison(result),
        notes=list(map(public.text, summary.notes(result, config))),
        remarks=list(filter(None, remarks)),
        conditions=conditions(result),
        warnings=public.warnings(result),
        classes=_classes(result, result.folder),
        thresholds=_threshold_plot(result),
    )


def _threshold_plot(result: Result) -> str:
    if not result.facts.cascade:  # most jobs are spared matplotlib's import
        return ""
    from runner.report.plots import threshold_plot

    return threshold_plot(result)


def conditions(result: Result) -> str:
    """Says where and how a job's model was scored and timed."""
    facts = result.facts
    # A search model's table shows the latency of one query, and the throughput of its batches.
    latency_batch = 1 if "query_latency_ms" in result.metrics else facts.timed_batch_size
    parts = {
        "CPU: {}": facts.cpu,
        "device: {}": None if facts.runtime_device == "CPU" else facts.runtime_device,
        "runtime: {}": facts.engine,
        "threads: {}": facts.threads,
        "precision of float layers: {}": facts.precision,
        "batch size for latency: {}": latency_batch,
        "batch size for throughput: {}": facts.throughput_batch_size,
        "OpenVINO {}": facts.libraries.get("openvino"),
    }
    return "; ".join(form.format(value) for form, value in parts.items() if value)


def _by_value(pairs: Iterable[tuple[str, Any]]) -> dict[Any, list[str]]:
    """Returns each value once, with the jobs that have it."""
    jobs = defaultdict(list)
    for job, value in dict.fromkeys(pairs):
        jobs[value].append(job)
    return jobs


def _classes(result: Result, page_folder: Path) -> Mapping[str, Any] | None:
    """Returns the classes that changed most, and links to the files that have the rest."""
    lines = []
    if (file := result.folder / CLASSES_FILE).exists():
        with file.open(encoding="utf-8-sig", newline="") as stream:
            lines = list(csv.DictReader(stream))
    every = [
        {key: as_written(cell) if key == "class" else float(cell) for key, cell in line.items()}
        for line in lines
    ]
    changed = sorted((one for one in every if one["f1_drop"]), key=lambda one: one["f1_drop"])
    files = (result.folder / name for name in (CLASSES_FILE, CHANGES_FILE))
    found = {
        "count": len(every),
        "changed": len(changed),
        "lines": changed[::-1][:CLASSES_SHOWN],
        "changed_rows": result.facts.changed_rows,
        "links": {file.name: _link(file, page_folder) for file in files if file.exists()},
    }
    return found if changed or found["changed_rows"] else None


def _link(target: Path, page_folder: Path) -> str | None:
    """Is relative, so that it holds when the folder is forwarded, and never leads out of it."""
    if not target.is_relative_to(page_folder):
        return None
    return "./" + quote(target.relative_to(page_folder).as_posix()) + "/" * target.is_dir()


def _write(folder: Path, template: str, **values: Any) -> None:
    page = templates(autoescape=True).get_template(template).render(**values)
    (folder / PAGE_FILE).write_text(page, encoding="utf-8", errors="xmlcharrefreplace")


@cache
def templates(*, autoescape: bool) -> Any:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    return jinja2.Environment(
        loader=loader, autoescape=autoescape, trim_blocks=True, keep_trailing_newline=True
    )
