"""The command line: Hydra's entry, and the exit status. Imports nothing heavy."""

import io
import os
import signal
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from runner.compose import conf_folder, explained, plain, with_first_algorithm
from runner.errors import JobError, UserError
from runner.redact import redact


@hydra.main(config_path=str(conf_folder()), config_name="config", version_base="1.3")
def _run_job(config: DictConfig) -> None:
    from runner.supervisor import supervise

    settings = HydraConfig.get()
    overrides = list(settings.overrides.task)
    in_sweep = settings.mode == RunMode.MULTIRUN
    if in_sweep:
        print(f"\nJob {settings.job.num}: {' '.join(redact(overrides))}", flush=True)
    folder, cwd = Path(settings.runtime.output_dir), Path(settings.runtime.cwd)
    result = supervise(plain(config), overrides, folder, cwd, in_sweep=in_sweep)
    if result.status == "interrupted":
        raise KeyboardInterrupt
    if result.status not in ("finished", "skipped"):
        # Hydra holds an error back until a sweep's other jobs have run.
        raise JobError(result) if in_sweep else SystemExit(1)


def main() -> None:
    # Makes Hydra raise its errors to us instead of printing them.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may not fit the locale
    try:
        with explained(sys.argv[1:]):
            sys.argv[1:] = with_first_algorithm(sys.argv[1:])
            _run_job()
    except JobError:
        sys.exit(1)  # shown when the job ended
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. Check that output_dir is a folder that you can write to.")
    except KeyboardInterrupt:
        sys.exit(130)
