"""`runner.run`, `runner.search` and `runner.load`."""

import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.core.errors import JobError, RunnerError, UserError
from runner.core.locks import posix_locks
from runner.records.result import MODEL_FOLDER, NOT_APPLIED_FILE, RESULT_FILE, TORCH_FOLDER, Result
from runner.records.sweep import Sweep


def run(overrides: Sequence[str] = ()) -> Result:
    """Runs one job, given the command line's overrides, and returns its result.json.

    Raises UserError if the config is refused, and JobError if the job does not finish.
    """
    from runner.execution.supervisor import Request, run_alone
    from runner.planning.compose import compose_values, run_folder
    from runner.planning.plan import make_plan, resolve

    posix_locks()
    if isinstance(overrides, str):
        raise UserError(f"Give the overrides as a list: runner.run({overrides.split()!r}).")
    values, cwd = compose_values(overrides), Path.cwd()
    is_dry = make_plan(resolve(values, overrides, cwd)).config.dry_run
    folder = run_folder(overrides)
    try:
        if not is_dry:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create {folder}: {error.strerror}. Set output_dir.") from error
    result = run_alone(Request(values, list(overrides), folder, cwd))
    if result.status == "interrupted":
        raise KeyboardInterrupt
    if result.status != "finished":
        raise JobError(result)
    return result


def search(overrides: Sequence[str] = ()) -> Sweep:
    """Runs `python -m runner -m experiment=fastest` with these overrides, and returns sweep.json.

    Raises UserError if the config is refused, and RunnerError if the search has no winner.

    Example:
        sweep = runner.search(["model=distilbert", "data.path=reviews.csv"])
        print(sweep.winning_result.model_folder)
    """
    from runner.sweep.from_python import run_sweep

    if isinstance(overrides, str):
        raise UserError(f"Give the overrides as a list: runner.search({overrides.split()!r}).")
    keys = {override.partition("=")[0].lstrip("+") for override in overrides}
    if "dry_run" in keys:
        raise UserError("runner.search has no dry run. Give dry_run=true to runner.run.")
    sweep = run_sweep([*([] if "experiment" in keys else ["experiment=fastest"]), *overrides])
    if sweep.winner is None:
        reasons = sweep.verdict or [result.error for result in sweep.results() if result.error]
        raise RunnerError(f"The search in {sweep.folder} has no winner. {' '.join(reasons)}")
    return sweep


def load(folder: str | os.PathLike[str], *, trust_remote_code: bool = False) -> Any:
    """Loads the compressed torch model in a job's folder, on the CPU and in evaluation mode.

    Its `binary_masks` holds the masks by parameter name. Raises UserError if there is none to load.
    """
    from safetensors import SafetensorError

    from runner.networks.store import STRUCTURE_FILE, load_network

    given = Path(folder).expanduser()
    job = given.parent if given.name == MODEL_FOLDER else given
    places = (given / TORCH_FOLDER, given, job / TORCH_FOLDER)
    saved = next((place for place in places if (place / STRUCTURE_FILE).is_file()), None)
    if saved is None and (given / RESULT_FILE).is_file():
        raise UserError(
            f"The job in {given} saved no torch model: it did not get that far, or it compressed "
            "only another form. Load its model/ with OpenVINO, or run it with backend=torch."
        )
    if saved is None:
        raise UserError(f"{given} is not a job's folder. Give the one that holds {RESULT_FILE}.")
    try:
        network = load_network(saved, trust_remote_code=trust_remote_code)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Cannot load the model in {saved}: {reason}") from error
    if (saved / NOT_APPLIED_FILE).exists():
        later = ", ".join(json.loads((saved / NOT_APPLIED_FILE).read_text()))
        warnings.warn(
            f"This is the model before {later}, which was applied to another form. The job's "
            "metrics are those of the IR.",
            stacklevel=2,
        )
    return network
