"""A sweep's table: its cells, which the page shows too, and printing it in the console."""

from collections.abc import Iterator, Sequence
from functools import partial

from rich import box
from rich.table import Table

from runner.core.terminal import PlainConsole
from runner.records.result import MODEL_FOLDER
from runner.records.sweep import REPORT_FILES, Sweep
from runner.report.figures import TIMING_NOISE, metric_title, metric_value
from runner.report.points import HEADINGS, point_cells, points_of
from runner.report.rows import Row, rows_of
from runner.report.timings import drift_warning

FORMS = {
    "kl_divergence": ("KL", ".4f"),
    "similarity": ("Similarity", ".3f"),
    "ndcg_at_10_old_index": ("On the old index", ".2%"),
    "top10_overlap": ("Same top 10", ".1%"),
    "coverage": ("Accepted", ".1%"),
    "accepted_error": ("Errors among them", ".2%"),
    "size_mb": ("MB", ",.1f"),
    "early_share": ("Answered early", ".1%"),
    "latency_mean_ms": ("ms", ",.2f"),
    "latency_p95_ms": ("p95 ms", ",.2f"),
    "throughput": ("Rows/s", ",.1f"),
    "tokens_per_second": ("Tokens/s", ".1f"),
    "serving_memory_mb": ("Memory MB", ",.0f"),
}
PIPE_WIDTH = 400  # a log has no width, and rich would assume 80
FRONTS = {"latency_mean_ms": "speed", "size_mb": "size"}


def cells(rows: Sequence[Row], winner: str | None) -> tuple[list[str], list[list[str]]]:
    """Returns the headings and each row's cells. A column that is empty throughout is left out."""
    keys = list(rows[0].settings)
    ends = [key.rpartition(".")[2] for key in keys]
    short = [
        end if ends.count(end) == 1 and key.startswith("algorithm") else key
        for key, end in zip(keys, ends, strict=True)
    ]
    qualities = {row.quality: row.scale.is_fraction for row in rows if row.quality}
    all_facts = (row.result.facts for row in rows if row.result)
    tasks = {
        name: facts.task_metrics[name]
        for facts in all_facts
        for name in facts.lm_tasks
        if name not in qualities and name in facts.task_metrics
    }
    figures = partial(_figures, qualities=qualities, tasks=tasks, winner=winner)
    table = [
        [("Job", row.job), *zip(short, row.settings.values(), strict=True), *figures(row)]
        for row in rows
    ]
    used = [place for place in range(len(table[0])) if any(line[place][1] for line in table)]
    return [table[0][n][0] for n in used], [[line[n][1] for n in used] for line in table]


def _figures(
    row: Row, qualities: dict[str, bool], tasks: dict[str, bool], winner: str | None
) -> Iterator[tuple[str, str]]:
    metrics = row.metrics
    status = "do not ship" if row.status == "finished" and not row.can_ship else row.status
    if status == "finished" and row.result and row.result.facts.gate_doubts is not None:
        status = "gate passed"
    yield "Status", "winner" if row.job == winner else status.replace("_", " ")
    for name, is_fraction in qualities.items():
        value = metric_value(metrics[name], is_fraction) if name in metrics else ""
        yield metric_title(name), value
    for is_fraction, heading in ((True, "Drop, points (95%)"), (False, "Rise, % (95%)")):
        drops = (100 * metrics[f"quality_drop{end}"] + 0 for end in ("", "_low", "_high"))
        is_known = row.scale.is_fraction == is_fraction and "quality_drop_low" in metrics
        yield heading, "{:.2f} ({:.2f} to {:.2f})".format(*drops) if is_known else ""
    for name, is_fraction in tasks.items():
        yield name, metric_value(metrics[name], is_fraction) if name in metrics else ""
    for name, (title, form) in FORMS.items():
        yield title, format(metrics[name], form) if name in metrics else ""
    speed = ""
    if (speedup := metrics.get("speedup")) is not None:
        verdict = " slower" if speedup <= 1 - TIMING_NOISE else " no faster"
        speed = f"{speedup:.2f}x{verdict if speedup < 1 + TIMING_NOISE else ''}"
    yield "Speed-up", speed
    yield "Pareto", ", ".join(word for cost, word in FRONTS.items() if cost in row.fronts)


def _table(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for line in lines:
        table.add_row(*line)
    return table


def print_report(sweep: Sweep) -> None:
    console = PlainConsole()
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    rows = rows_of(sweep)
    headings, lines = cells(rows, sweep.winner)
    if points := points_of(sweep):
        console.print(_table(HEADINGS, point_cells(points)))
    console.print(_table(headings, lines))
    for row in rows:
        if row.error:
            console.print(f"Job {row.job} ({row.status}): {row.error}", soft_wrap=True)
    if drift := drift_warning({row.job: row.metrics for row in rows}):
        console.print(f"Warning: {drift}", style="yellow", soft_wrap=True)
    if sweep.status == "interrupted" and not sweep.is_evaluation:
        console.print("The sweep is unfinished. The same command resumes it.", style="yellow")
    for sentence in ["", *sweep.verdict] if sweep.verdict else ():
        console.print(sentence, soft_wrap=True)
    console.print()
    if sweep.winner:
        console.print(f"Winner:  {sweep.folder / sweep.winner / MODEL_FOLDER}", soft_wrap=True)
    console.print(
        f"{'Results:' if sweep.is_evaluation else 'Sweep:  '} {sweep.folder}", soft_wrap=True
    )
    files = ", ".join(str(sweep.folder / name) for name in REPORT_FILES)
    console.print(f"Report:  {files}", soft_wrap=True)
