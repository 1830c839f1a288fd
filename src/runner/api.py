"""`runner.run`."""

from collections.abc import Sequence
from pathlib import Path

from runner.errors import JobError, UserError
from runner.result import Result


def run(overrides: Sequence[str] = ()) -> Result:
    """Runs one job, given the command line's overrides, and returns its result.json.

    Raises UserError if the config is refused, and JobError if the job does not finish.
    """
    from runner.compose import compose_values, run_folder
    from runner.plan import make_plan, resolve
    from runner.supervisor import supervise

    if isinstance(overrides, str):
        raise UserError(f"Give the overrides as a list: runner.run({overrides.split()!r}).")
    values, cwd = compose_values(overrides), Path.cwd()
    make_plan(resolve(values, overrides, cwd))
    folder = run_folder(overrides)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create {folder}: {error.strerror}. Set output_dir.") from error
    result = supervise(values, overrides, folder, cwd)
    if result.status == "interrupted":
        raise KeyboardInterrupt
    if result.status != "finished":
        raise JobError(result)
    return result
