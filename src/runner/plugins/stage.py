"""The interface of a stage."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from runner.records.result import Metrics

if TYPE_CHECKING:
    from runner.job import Job


class Stage(ABC):
    """One step of a job.

    Example:
        class CountFiles(Stage):
            follows = "export"

            def run(self, job, output):
                return {"model_files": len(list((job.folder / "model").iterdir()))}
    """

    follows: ClassVar[str | None] = None  # the stage after which an extra stage runs
    inputs: ClassVar[tuple[str, ...]] = ()  # the stages whose folders it reads
    runs_alone: ClassVar[bool] = False  # the sweep's other jobs on this machine wait for it

    def preflight(self, job: "Job") -> None:
        """Called once the data is read, before any long work. Raises what `run` would raise."""
        return

    def settings(self, job: "Job") -> Mapping[str, Any] | None:
        """Returns, as JSON, all that shapes the output besides `inputs`. None: never cache it."""
        return None

    @abstractmethod
    def run(self, job: "Job", output: Path) -> Metrics:
        """Fills the empty folder `output`, and returns the metrics that it measured."""
