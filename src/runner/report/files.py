"""A sweep's report as a CSV, and as one page that needs nothing else."""

from collections.abc import Sequence
from pathlib import Path

from runner.core.spreadsheet import write_csv
from runner.core.sweep_record import CSV_FILE, REPORT_FILES, Sweep
from runner.report.pages import write_sweep_page
from runner.report.rows import COSTS, Row, rows_of


def write_report(sweep: Sweep) -> list[Path]:
    rows = rows_of(sweep)
    _write_csv(sweep, rows)
    write_sweep_page(sweep, rows)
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
