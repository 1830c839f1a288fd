"""The command line: Hydra's entry, and the exit status. Imports nothing heavy."""

import os
import sys
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig

from runner.core.command import as_a_command
from runner.core.errors import JobError, RunnerError, UserError
from runner.core.locks import posix_locks
from runner.core.redact import redact
from runner.core.terminal import printable
from runner.execution.processes import stop_fork_server
from runner.planning.compose import explained, plain, typed_overrides, with_first_algorithm
from runner.planning.search_path import conf_folder, extend_hydra, refuse_shadowed_files
from runner.sweep.callback import SweepCallback

# Hydra adds a line of its own to an error that passes through it, so these go around it.
_held_errors: list[RunnerError] = []


@hydra.main(config_path=str(conf_folder()), config_name="config", version_base="1.3")
def _hydra_main(config: DictConfig) -> Any:
    try:
        return _run_job(config)
    except RunnerError as error:
        settings = HydraConfig.get()
        is_dry_here = config.dry_run is True and "BasicLauncher" in settings.launcher._target_
        if settings.mode == RunMode.MULTIRUN and not is_dry_here:
            raise  # a sweeper must see it, and the job may be in another process
        _held_errors.append(error)
        return None


def _run_job(config: DictConfig) -> Any:
    from runner.execution.supervisor import Request, run_alone
    from runner.records.sweep import Sweep
    from runner.sweep.jobs import objective_values, run_sweep_job
    from runner.sweep.search.run import run_search

    settings, values = HydraConfig.get(), plain(config)
    overrides, in_sweep = typed_overrides(settings), settings.mode == RunMode.MULTIRUN
    folder, cwd = Path(settings.runtime.output_dir).resolve(), Path(settings.runtime.cwd)
    request, is_dry = Request(values, overrides, folder, cwd, in_sweep), values["dry_run"] is True
    if not in_sweep:
        refuse_shadowed_files(settings)
    elif is_dry:
        print(printable(f"\nJob {settings.job.num}: {' '.join(redact(overrides))}"), flush=True)
    if is_recorded := in_sweep and not is_dry:
        sweep = Sweep.load(Path(settings.sweep.dir))
        if sweep.search:
            return run_search(sweep, sweep.search, request)
        result = run_sweep_job(sweep, int(settings.job.num), request)
    else:
        result = run_alone(request)
    if result.status == "interrupted":
        raise KeyboardInterrupt
    if is_recorded:
        return objective_values(result, values["objective"])
    if result.status not in ("finished", "skipped"):
        raise JobError(result)
    return None


def _run_and_close_the_sweep() -> bool:
    """Returns whether all went well."""
    ending: BaseException | None = None
    try:
        _hydra_main()
        if _held_errors:
            raise _held_errors.pop()
    except JobError:
        if not SweepCallback.opened:  # else it is a failed trial. Either was shown as it ended
            return False
    except BaseException as error:
        if not SweepCallback.opened:
            raise
        ending = error
    finally:
        _held_errors.clear()
        stop_fork_server()
        SweepCallback.after_a_dry_sweep.close()
    if not SweepCallback.opened:
        return True
    session, interrupted = SweepCallback.opened.pop(), isinstance(ending, KeyboardInterrupt)
    went_well: bool = session.close(interrupted=interrupted, crashed=ending is not None)
    is_foreign = isinstance(ending, Exception) and not isinstance(ending, HydraException)
    if is_foreign and session.sweep.jobs:
        raise UserError(f"The launcher or the sweeper stopped: {str(ending).strip()[:600]}")
    if ending:
        raise ending
    return went_well


def main() -> None:
    # Makes Hydra raise its errors to us instead of printing them.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    extend_hydra()
    with as_a_command("Check that output_dir is a folder that you can write to."):
        posix_locks()
        with explained(sys.argv[1:]):
            sys.argv[1:] = with_first_algorithm(sys.argv[1:])
            if not _run_and_close_the_sweep():
                sys.exit(1)
