"""A sweep's report as a CSV, and as one page that needs nothing else."""

import re
from collections.abc import Sequence
from pathlib import Path

from runner.core.errors import UserError
from runner.core.spreadsheet import write_csv
from runner.records.result import PAGE_FILE
from runner.records.sweep import CSV_FILE, REPORT_FILES, Sweep
from runner.report import public
from runner.report.pages import write_sweep_page
from runner.report.rows import COSTS, Row, rows_of

BEGINNINGS = {
    PAGE_FILE: rb"<title>(Sweep|Evaluation) report</title>",
    CSV_FILE: rb'\A\xef\xbb\xbf"job","status",',
}
BEGINNING_BYTES = 1000


def write_report(sweep: Sweep) -> list[Path]:
    for file in foreign_reports(sweep.folder):
        raise UserError(f"The report would replace {file}, which no sweep wrote. Move it away.")
    rows = _for_sharing(rows_of(sweep))
    _write_csv(sweep, rows)
    write_sweep_page(sweep, rows)
    return [sweep.folder / name for name in REPORT_FILES]


def _for_sharing(rows: Sequence[Row]) -> Sequence[Row]:
    for key in rows[0].settings:
        values = public.distinct_settings([row.settings[key] for row in rows])
        for row, value in zip(rows, values, strict=True):
            row.settings[key] = value
    for row in rows:
        if row.result:
            row.error, row.warnings = public.error(row.result), public.warnings(row.result)
    return rows


def foreign_reports(folder: Path) -> list[Path]:
    """Returns the files that have the name of a sweep's report, and are not one."""
    foreign = []
    for name, beginning in BEGINNINGS.items():
        if (file := folder / name).is_file():
            with file.open("rb") as stream:
                if not re.search(beginning, stream.read(BEGINNING_BYTES)):
                    foreign.append(file)
    return foreign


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
