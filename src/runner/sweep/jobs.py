"""Runs one job of a sweep, in whichever process the launcher chose, unless it is done already."""

from contextlib import suppress
from pathlib import Path

import yaml

from runner.config import Config, parse
from runner.core.errors import JobError, UserError, suggest
from runner.core.files import stamps
from runner.core.locks import TimingLock
from runner.core.redact import redact, redact_file, remember_secrets
from runner.core.terminal import printable
from runner.execution.job_folder import RECORDS, earlier_names, foreign_file_error, reserved_names
from runner.execution.supervisor import InSweep, Request, supervise
from runner.planning.plan import Plan, make_plan, resolve
from runner.records.result import CONFIG_FILE, SCORED, Result
from runner.records.sweep import JOB_FILE, Sweep, SweepJob, jobs_in
from runner.sweep.fingerprint import fingerprint
from runner.sweep.folder import HYDRA_FILE, set_aside

SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def jobs_are_current(sweep: Path) -> bool:
    """Whether some jobs are done, and the files and the code behind each are unchanged."""
    checked = []
    for job in jobs_in(sweep):
        try:
            if (result := Result.load(job.folder)).status in SCORED:
                values = yaml.load((job.folder / CONFIG_FILE).read_bytes(), SAFE_LOADER)
                values["algorithm"] = dict(result.facts.asked_algorithms or values["algorithm"])
                values["algorithm"].pop(result.facts.added_algorithm, None)
                config = parse(Config, values)
                if config.gate.write_reference and not Path(str(config.gate.reference)).exists():
                    return False
                checked.append(fingerprint(config) == job.fingerprint and _has_its_files(job))
        except (UserError, OSError, yaml.YAMLError):
            return False
    return bool(checked) and all(checked)


def _has_its_files(job: SweepJob) -> bool:
    return bool(job.files) and job.files.items() <= stamps(job.folder).items()


def run_sweep_job(
    sweep: Sweep, number: int, request: Request, deadline: float | None = None
) -> Result:
    values, overrides, folder = request.values, request.overrides, request.folder
    remember_secrets(values)
    if not number:
        redact_file(sweep.folder / HYDRA_FILE)
    job = SweepJob(number=number, overrides=redact(overrides), fingerprint=None, folder=folder)
    title = (
        f"Point {folder.name}"
        if sweep.search and folder.parent != sweep.folder
        else f"Job {number}"
    )
    print(printable(f"\n{title}: {job.name_in(sweep) or ' '.join(job.overrides)}"), flush=True)
    plan = None
    # The job itself reports an error here.
    with suppress(UserError, OSError), TimingLock(sweep.folder).take(alone=False):
        config = resolve(values, overrides, request.cwd)
        job.fingerprint = fingerprint(config)
        plan = make_plan(config)
    if earlier := _finished_before(job):
        print("  Done already, and nothing that it depends on has changed.", flush=True)
        return earlier
    _make_room(sweep, folder, plan)
    job.save()

    result = supervise(request, InSweep(sweep, job, deadline))
    if result.status in SCORED:
        with suppress(OSError):  # without the list, the job runs again
            job.files = {name: stamp for name, stamp in stamps(folder).items() if "/" in name}
            job.save()
    return result


def _finished_before(job: SweepJob) -> Result | None:
    with suppress(UserError):
        result, before = Result.load(job.folder), SweepJob.load(job.folder)
        is_same = job.fingerprint and before.model_copy(update={"files": {}}) == job
        if result.status in SCORED and is_same and _has_its_files(before):
            return result
    return None


def _make_room(sweep: Sweep, folder: Path, plan: Plan | None) -> None:
    """Sets aside what an earlier job delivered there. The log of a failed one is removed."""
    taken = {JOB_FILE, *reserved_names(plan), *earlier_names(folder)}
    entries = [entry for entry in sorted(folder.iterdir()) if entry.name in taken]
    if entries and not SweepJob.is_in(folder):
        raise foreign_file_error(entries[0], "hydra.sweep.dir")
    if any(entry.name not in {JOB_FILE, *RECORDS} for entry in entries):
        set_aside(sweep.folder, folder, entries, folder.name)
    else:
        for entry in entries:
            entry.unlink()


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
