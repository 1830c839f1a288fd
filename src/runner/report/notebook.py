"""A job's table and a sweep's, as a notebook shows them."""

from runner.records.result import SCORED, Result
from runner.records.sweep import Sweep
from runner.report import public, summary
from runner.report.pages import public_verdict, templates
from runner.report.rows import rows_of
from runner.report.table import cells


def job_html(result: Result) -> str:
    headings, *lines = summary.comparison(result)
    remarks = [*result.facts.findings, public.error(result)]
    remarks += [f"Warning: {warning} [{code}]" for code, warning in public.warnings(result)]
    if result.status in SCORED:
        remarks.append(" ".join(summary.gate_verdict(result)))
    return _render(headings, lines, [remark for remark in remarks if remark])


def sweep_html(sweep: Sweep) -> str:
    headings, lines = cells(rows_of(sweep), sweep.winner) if sweep.jobs else ([], [])
    return _render(headings, lines, list(map(public_verdict, sweep.verdict)))


def _render(headings: list[str], lines: list[list[str]], remarks: list[str]) -> str:
    template = templates(autoescape=True).get_template("notebook.html.jinja")
    return str(template.render(headings=headings, lines=lines, remarks=remarks))
