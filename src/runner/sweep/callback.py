"""Hydra's hook at the start of a multirun. Its hook at the end misses every sweep that raises."""

from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig


class SweepCallback(Callback):
    opened: ClassVar[list[Any]] = []  # the command line closes what is here

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        from runner.sweep.hydra_config import Multirun
        from runner.sweep.session import Session

        try:
            self.opened.append(Session(Multirun(config)))
        except Exception as error:
            raise SystemExit(f"Error: {error}") from None  # Hydra would go on after an Exception
