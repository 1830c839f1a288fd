"""Hydra's hook at the start of a multirun. Its hook at the end misses every sweep that raises."""

from contextlib import ExitStack
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from runner.core.redact import redact
from runner.core.terminal import printable
from runner.planning.search_path import refuse_shadowed_files


class SweepCallback(Callback):
    opened: ClassVar[list[Any]] = []  # the command line closes what is here
    after_a_dry_sweep: ClassVar[ExitStack] = ExitStack()

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        from runner.sweep.hydra_config import Multirun
        from runner.sweep.session import Session, plan_dry_sweep

        try:
            refuse_shadowed_files(config.hydra)
            multirun = Multirun(config)
            if config.dry_run is True:
                plan_dry_sweep(multirun, self.after_a_dry_sweep)
            else:
                self.opened.append(Session(multirun))
        except Exception as error:
            # Hydra would go on after an Exception.
            raise SystemExit(printable(f"Error: {redact(str(error))}")) from None
