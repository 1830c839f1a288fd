"""Prints a sweep's table, and writes its report.html and report.csv again."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from runner.core.errors import UserError
from runner.records.result import RESULT_FILE
from runner.records.sweep import Sweep, jobs_in
from runner.report.files import write_report
from runner.report.table import print_report


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m runner.report", description=__doc__)
    parser.add_argument("folder", type=Path, help="a sweep's, which holds sweep.json")
    folder = parser.parse_args(arguments).folder.resolve()
    try:
        sweep = Sweep.load(folder)
        if sweep.status == "running":  # or it was killed, and never listed its jobs
            sweep.list_jobs(job for job in jobs_in(folder) if (job.folder / RESULT_FILE).exists())
        if not sweep.jobs:
            raise UserError(f"No job of the sweep in {folder} has ended yet.")
        write_report(sweep)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    print_report(sweep)


if __name__ == "__main__":
    main()
