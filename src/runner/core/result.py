"""`result.json`: how a job ended, and what it measured."""

from typing import Any, Literal

from pydantic import Field

from runner.core.records import Record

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


class Result(Record):
    file_name = RESULT_FILE

    format: Literal[1] = 1
    status: Status
    error: str | None = None
    overrides: list[str] = Field(default_factory=list)
    mlflow_run_id: str | None = None
    reused: list[str] = Field(default_factory=list)
    environment: dict[str, Any] = Field(default_factory=dict)
    metrics: Metrics = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
