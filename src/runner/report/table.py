"""A sweep's report in the console."""

from rich import box
from rich.table import Table

from runner.core.result import MODEL_FOLDER
from runner.core.sweep_record import Sweep
from runner.core.terminal import PlainConsole
from runner.report.columns import cells
from runner.report.files import REPORT_FILES
from runner.report.rows import rows_of

PIPE_WIDTH = 400  # a log has no width, and rich would assume 80


def print_report(sweep: Sweep) -> None:
    console = PlainConsole()
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    rows = rows_of(sweep)
    headings, lines = cells(rows, sweep.winner)
    table = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for line in lines:
        table.add_row(*line)
    console.print(table)
    for row in rows:
        if row.error:
            console.print(f"Job {row.job} ({row.status}): {row.error}", soft_wrap=True)
    if sweep.status == "interrupted":
        console.print("The sweep is unfinished. The same command resumes it.", style="yellow")
    for sentence in ["", *sweep.verdict] if sweep.verdict else ():
        console.print(sentence, soft_wrap=True)
    console.print()
    if sweep.winner:
        console.print(f"Winner:  {sweep.folder / sweep.winner / MODEL_FOLDER}", soft_wrap=True)
    console.print(f"Sweep:   {sweep.folder}", soft_wrap=True)
    console.print(
        f"Report:  {', '.join(str(sweep.folder / name) for name in REPORT_FILES)}", soft_wrap=True
    )
