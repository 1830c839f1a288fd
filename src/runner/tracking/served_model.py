"""Saves the job's IR as an MLflow model, which `runner.serving` loads."""

import json
import shutil
import sys
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from runner.core.errors import UserError
from runner.core.files import clone_or_copy
from runner.plugins import registry
from runner.records.result import MODEL_FOLDER, SERVING_FILE, SERVING_FORMAT, Result

# What `runner.serving` imports. No index has this package, so its code goes into the model.
REQUIREMENTS = "mlflow numpy openvino psutil pydantic regex scipy transformers"


def save_served_model(result: Result, values: Mapping[str, Any], folder: Path) -> None:
    import mlflow.pyfunc
    from mlflow.models import ModelSignature, infer_signature
    from mlflow.types import ColSpec, Schema

    task = str(result.facts.saved_task or result.facts.task)
    predictor = registry.load("task", task).predictor_class
    if (serving := predictor.serving) is None:
        raise UserError("tracking.log_model cannot serve this task. Turn it off.")
    settings = {
        "format": SERVING_FORMAT,
        "task": task,
        "predictor_class": f"{predictor.__module__}:{predictor.__qualname__}",
        "precision": values["runtime"]["precision"],
        "new_tokens": values["similarity"]["new_tokens"],
        "chat_template": values["similarity"]["chat_template"],
        "trust_remote_code": values["model"]["trust_remote_code"],
    }
    packages = [sys.modules[name] for name in {"runner", predictor.__module__.partition(".")[0]}]
    names = sorted([*REQUIREMENTS.split(), *serving.requirements])
    # The inputs have no names, so that a plain list and a table with any columns both fit.
    cells = [ColSpec(serving.cell_type)] * (result.facts.texts_per_row or 1)
    answers = infer_signature(None, [serving.example_answer]).outputs
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    data = folder.with_name("openvino")
    shutil.copytree(result.folder / MODEL_FOLDER, data, copy_function=clone_or_copy)
    (data / SERVING_FILE).write_text(json.dumps(settings))
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module="runner.serving",
        data_path=str(data),
        code_paths=[str(getattr(one, "__path__", [one.__file__])[0]) for one in packages],
        # No index has a version with a local label, such as +cpu.
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in names],
        signature=ModelSignature(Schema(list(cells)), answers),
    )
