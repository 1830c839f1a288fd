"""Runs one job of a sweep, in whichever process the launcher chose, unless it is done already."""

import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from runner.config import Config, parse
from runner.core.errors import JobError, UserError, suggest
from runner.core.files import stamps
from runner.core.locks import TimingLock
from runner.core.redact import redact, redact_file, remember_secrets
from runner.core.result import CONFIG_FILE, RESULT_FILE, SCORED, Result
from runner.core.sweep_record import EARLIER_FOLDER, Sweep, SweepJob, jobs_in
from runner.core.terminal import printable
from runner.execution.supervisor import InSweep, Request, supervise
from runner.planning.plan import resolve
from runner.sweep import search
from runner.sweep.fingerprint import fingerprint

HYDRA_FILE = "multirun.yaml"  # has the whole command
SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def jobs_are_current(sweep: Path) -> bool:
    """Whether some jobs are done, and the files and the code behind each are unchanged."""
    checked = []
    for job in jobs_in(sweep):
        try:
            if Result.load(job.folder).status in SCORED:
                values = yaml.load((job.folder / CONFIG_FILE).read_bytes(), SAFE_LOADER)
                config = parse(Config, values)
                if config.gate.write_reference and not Path(str(config.gate.reference)).exists():
                    return False
                checked.append(fingerprint(config) == job.fingerprint and _has_its_files(job))
        except (UserError, OSError, yaml.YAMLError):
            return False
    return bool(checked) and all(checked)


def _has_its_files(job: SweepJob) -> bool:
    return bool(job.files) and job.files.items() <= stamps(job.folder).items()


def run_sweep_job(sweep: Sweep, number: int, request: Request) -> Result:
    values, overrides, folder = request.values, request.overrides, request.folder
    remember_secrets(values)
    if not number:
        redact_file(sweep.folder / HYDRA_FILE)
    job = SweepJob(number=number, overrides=redact(overrides), fingerprint=None, folder=folder)
    print(printable(f"\nJob {number}: {job.name_in(sweep) or ' '.join(job.overrides)}"), flush=True)
    # The job itself reports an error here.
    with suppress(UserError, OSError), TimingLock(sweep.folder).take(alone=False):
        job.fingerprint = fingerprint(resolve(values, overrides, request.cwd))
    with suppress(UserError):
        if (earlier := Result.load(folder)).status in SCORED:
            with suppress(UserError):
                was = SweepJob.load(folder)
                is_same = job.fingerprint and was.model_copy(update={"files": {}}) == job
                if is_same and _has_its_files(was):
                    print("  Done already, and nothing that it depends on has changed.", flush=True)
                    return earlier
            set_aside(sweep.folder, list(folder.iterdir()), folder.name)
    (folder / RESULT_FILE).unlink(missing_ok=True)
    job.save()

    skip = None
    if sweep.deadline is not None:
        ended = (one.folder for one in jobs_in(sweep.folder) if (one.folder / RESULT_FILE).exists())
        others = list(map(Result.load, ended))
        skip = search.reason_to_skip(overrides, others, sweep.deadline - time.time())
    deadline = None if search.recipe_of(overrides) == search.BASELINE else sweep.deadline
    result = supervise(request, InSweep(sweep, job, deadline, skip))
    if result.status in SCORED:
        with suppress(OSError):  # without the list, the job runs again
            job.files = {name: stamp for name, stamp in stamps(folder).items() if "/" in name}
            job.save()
    return result


def set_aside(sweep: Path, paths: Sequence[Path], name: str) -> None:
    """Moves results that no longer belong to the sweep out of its way, and keeps them."""
    place = sweep / EARLIER_FOLDER / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    place.mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.move(path, place / path.name)


def objective_values(
    result: Result, objective: str | list[str] | None
) -> float | list[float] | None:
    """Returns a job's objective to a Hydra sweeper, which counts a JobError as a failed trial."""
    if not objective:
        return None
    if result.status != "finished":
        raise JobError(result)
    names = [objective] if isinstance(objective, str) else objective
    for name in names:
        if name not in result.metrics:
            # Every other trial would end the same way.
            hint = suggest(name, result.metrics)
            raise SystemExit(f"Error: The objective {name} is not a metric of this job. {hint}")
    values = [float(result.metrics[name]) for name in names]
    return values if len(values) > 1 else values[0]
