"""`sweep.json`: a sweep's jobs, how it ended, and its winner."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from runner.core.errors import UserError
from runner.core.records import Record
from runner.core.result import Result

SWEEP_FILE = "sweep.json"


class Sweep(Record):
    file_name = SWEEP_FILE
    advice = "Give a sweep's folder."

    format: Literal[1] = 1
    status: Literal["running", "finished", "failed", "interrupted"] = "running"
    jobs: list[str] = Field(default_factory=list)  # folders, relative to the sweep's
    winner: str | None = None
    verdict: list[str] = Field(default_factory=list)  # what the search found, in sentences
    finals: dict[str, dict[str, float]] = Field(default_factory=dict)  # latency and test scores
    overrides: list[str] = Field(default_factory=list)
    swept: list[str] = Field(default_factory=list)  # the overrides with several values
    command: str = ""  # a digest, by which the same command finds it again
    inputs: str = ""  # a digest of its YAML files and its store, as they were when it last ran
    deadline: float | None = None  # of a search's jobs, in seconds since 1970
    mlflow_run_id: str | None = None

    def results(self) -> list[Result]:
        return [self._result(self.folder / job) for job in self.jobs]

    def _result(self, folder: Path) -> Result:
        try:
            return Result.load(folder)
        except UserError as error:
            return Result(status="failed", error=str(error), folder=folder)
