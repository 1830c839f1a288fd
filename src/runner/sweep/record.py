"""`sweep.json`: a sweep's jobs, how it ended, and its winner."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from runner.errors import UserError
from runner.result import Result

SWEEP_FILE = "sweep.json"


class Sweep(BaseModel):
    format: Literal[1] = 1
    status: Literal["running", "finished", "failed", "interrupted"] = "running"
    jobs: list[str] = []  # folders, relative to the sweep's
    winner: str | None = None
    verdict: list[str] = []  # what the search found, in sentences
    finals: dict[str, dict[str, float]] = {}  # by job: its latency there, and any test scores
    overrides: list[str] = []
    swept: list[str] = []  # those of them that have several values
    command: str = ""  # a digest, by which the same command finds it again
    deadline: float | None = None  # of a search's jobs, in seconds since 1970
    mlflow_run_id: str | None = None
    folder: Path = Field(exclude=True)

    @classmethod
    def load(cls, folder: Path) -> "Sweep":
        file = folder / SWEEP_FILE
        try:
            return cls.model_validate(json.loads(file.read_bytes()) | {"folder": folder})
        except (OSError, ValueError, TypeError) as error:
            reason = getattr(error, "strerror", None) or "it is damaged, or from a later release"
            raise UserError(f"Cannot read {file}: {reason}. Give a sweep's folder.") from error

    def save(self) -> None:
        aside = self.folder / f".{SWEEP_FILE}.partial"
        aside.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
        aside.replace(self.folder / SWEEP_FILE)

    def results(self) -> list[Result]:
        return [self._result(self.folder / job) for job in self.jobs]

    def _result(self, folder: Path) -> Result:
        try:
            return Result.load(folder)
        except UserError as error:
            return Result(status="failed", error=str(error), folder=folder)
