"""A sweep's report as a CSV, and as one page that needs nothing else."""

from collections.abc import Sequence
from pathlib import Path

from runner.core.spreadsheet import write_csv
from runner.core.sweep_record import CSV_FILE, PAGE_FILE, REPORT_FILES, Sweep
from runner.report.rows import COSTS, Row, comparable, rows_of
from runner.report.table import cells


def write_report(sweep: Sweep) -> list[Path]:
    rows = rows_of(sweep)
    _write_csv(sweep, rows)
    _write_page(sweep, rows)
    return [sweep.folder / name for name in REPORT_FILES]


def _write_csv(sweep: Sweep, rows: Sequence[Row]) -> None:
    names = sorted({name for row in rows for name in row.metrics}, key=lambda n: ("/" in n, n))
    fronts = [f"pareto_{cost}" for cost in COSTS]
    header = ["job", "status", *rows[0].settings, "winner", *fronts, *names, "error", "warnings"]
    lines = (
        [
            *(row.job, row.status, *row.settings.values(), int(row.job == sweep.winner)),
            *(int(cost in row.fronts) for cost in COSTS),
            *(row.metrics.get(name, "") for name in names),
            *(row.error, "\n".join(text for _, text in row.warnings)),
        ]
        for row in rows
    )
    write_csv(sweep.folder / CSV_FILE, [header, *lines])


def _write_page(sweep: Sweep, rows: Sequence[Row]) -> None:
    import jinja2

    from runner.report.plots import plot

    groups = [
        (scored_on, [plot(group, cost, sweep.winner) for cost in COSTS])
        for (_, (scored_on, _)), group in comparable(rows).items()
    ]
    headings, lines = cells(rows, sweep.winner)
    source = Path(__file__).with_name("page.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True).render(
        sweep=sweep, headings=headings, table=list(zip(rows, lines, strict=True)), groups=groups
    )
    (sweep.folder / PAGE_FILE).write_text(page, encoding="utf-8", errors="xmlcharrefreplace")
