"""Takes a model and data to a smaller, faster model, and shows what that cost."""

import os
from typing import TYPE_CHECKING, Any

from runner.api import load, run, search
from runner.core.errors import JobError, RunnerError, UserError
from runner.records.result import Result
from runner.records.sweep import Sweep

if TYPE_CHECKING:
    from runner.runtime.predictor import Predictor

# Several of our libraries read these when imported. Nothing above imports one of them.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# oneDNN compiles a bf16 kernel for each shape, and a pruned model's layers all differ in shape.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16384")

__all__ = [
    "JobError",
    "Predictor",
    "Result",
    "RunnerError",
    "Sweep",
    "UserError",
    "load",
    "run",
    "search",
]


def __getattr__(name: str) -> Any:
    """Imports `Predictor` on first use, since NumPy would slow down every command's start."""
    if name == "Predictor":
        from runner.runtime.predictor import Predictor

        return Predictor
    raise AttributeError(f"module 'runner' has no attribute {name!r}")
