"""Sends MLflow what it missed of a job or a sweep, once the store is back."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from runner.core.errors import UserError
from runner.records.result import CONFIG_FILE, RESULT_FILE, UNSENT_FILE, Result
from runner.records.sweep import REPORT_FILES, SWEEP_FILE, Sweep, SweepJob
from runner.tracking.job_run import Tracker
from runner.tracking.store import Store
from runner.tracking.sweep_run import finish_parent


def send(folder: Path, uri: str | None) -> int:
    """Returns how many jobs had something to send."""
    sweep = Sweep.load(folder) if (folder / SWEEP_FILE).exists() else None
    if sweep is None and not (folder / RESULT_FILE).exists():
        raise UserError(
            f"{folder} has no {RESULT_FILE} or {SWEEP_FILE}. Give a job's or a sweep's folder."
        )
    jobs = [folder / job for job in sweep.jobs + sweep.points] if sweep else [folder]
    unsent = [job for job in jobs if (job / UNSENT_FILE).exists()]
    for job in unsent:
        values, child = _values(job, uri), (sweep, SweepJob.load(job)) if sweep else None
        Tracker(Store.named_by(values, Path.cwd()), values, Result.load(job), child).send_again()
    if sweep and jobs:
        store = Store.named_by(_values(jobs[0], uri), Path.cwd())
        files = [folder / name for name in (SWEEP_FILE, *REPORT_FILES) if (folder / name).exists()]
        try:
            finish_parent(store, sweep, sweep.results(), files)
        except Exception as error:
            raise store.refusal(error) from error
    return len(unsent)


def _values(job: Path, uri: str | None) -> dict[str, Any]:
    values: dict[str, Any] = yaml.safe_load((job / CONFIG_FILE).read_bytes())
    if uri:
        values["tracking"]["uri"] = uri
    return values


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m runner.tracking", description=__doc__)
    parser.add_argument("folder", type=Path, help="a job's or a sweep's")
    parser.add_argument("--uri", help="the store's address, if it has moved or holds a password")
    options = parser.parse_args(arguments)
    try:
        print(f"Sent {send(options.folder.resolve(), options.uri)} job(s).")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
