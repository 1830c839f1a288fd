"""`result.json`: how a job ended, and what it measured."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from runner.errors import UserError

Status = Literal["finished", "gate_failed", "failed", "skipped", "killed", "interrupted"]
Metrics = dict[str, int | float]

RESULT_FILE = "result.json"
CONFIG_FILE = "config.yaml"
LOG_FILE = "job.log"
MEMORY_FILE = "memory.csv"
ANSWERS_FILE = "answers.csv"
MODEL_FOLDER = "model"
TORCH_FOLDER = "torch"
NOT_APPLIED_FILE = "not_applied.json"  # in TORCH_FOLDER: the algorithms that only another form had


class Result(BaseModel):
    format: Literal[1] = 1
    status: Status
    error: str | None = None
    overrides: list[str] = []
    mlflow_run_id: str | None = None
    reused: list[str] = []
    environment: dict[str, Any] = {}
    metrics: Metrics = {}
    warnings: list[str] = []
    # Not stored, so that a job's folder can be moved.
    folder: Path = Field(exclude=True)

    @classmethod
    def load(cls, folder: Path) -> "Result":
        file = folder / RESULT_FILE
        try:
            return cls.model_validate(json.loads(file.read_bytes()) | {"folder": folder})
        except (OSError, ValueError, TypeError) as error:
            reason = getattr(error, "strerror", None) or "it is damaged, or from a later release"
            raise UserError(f"Cannot read {file}: {reason}.") from error

    def save(self) -> None:
        aside = self.folder / f".{RESULT_FILE}.partial"
        aside.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
        aside.replace(self.folder / RESULT_FILE)
