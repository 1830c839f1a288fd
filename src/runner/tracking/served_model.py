"""The job's IR as an MLflow model. `runner.serving` answers with it."""

import json
import shutil
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from runner.core.files import link_or_copy
from runner.serving import FORMAT, SERVING_FILE

PACKAGE = Path(__file__).parents[1]
# What `runner.serving` imports. No index has this package, so its code goes into the model.
REQUIREMENTS = (
    "mlflow",
    "numpy",
    "openvino",
    "psutil",
    "pydantic",
    "scipy",
    "torch",
    "transformers",
)
FOR_TEXT = ("jinja2", "protobuf", "sacremoses", "sentencepiece", "tokenizers")
TASK_REQUIREMENTS = {
    "text_classification": FOR_TEXT,
    "text_generation": FOR_TEXT,
    "image_classification": ("pillow", "timm", "torchvision"),
    "audio_classification": ("soundfile",),
}


def save_served_model(
    model: Path, task: str, values: Mapping[str, Any], folder: Path, texts_per_row: int = 1
) -> None:
    import mlflow.pyfunc

    settings = {
        "format": FORMAT,
        "task": task,
        "precision": values["runtime"]["precision"],
        "new_tokens": values["similarity"]["new_tokens"],
        "chat_template": values["similarity"]["chat_template"],
        "trust_remote_code": values["model"]["trust_remote_code"],
    }
    data = folder.with_name("openvino")
    shutil.copytree(model, data, copy_function=link_or_copy)
    (data / SERVING_FILE).write_text(json.dumps(settings))
    # Without a local label such as +cpu, which no index would have.
    names = sorted([*REQUIREMENTS, *TASK_REQUIREMENTS[task]])
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module="runner.serving",
        data_path=str(data),
        code_paths=[str(PACKAGE)],
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in names],
        signature=_signature(task, texts_per_row),
    )


def _signature(task: str, texts_per_row: int) -> Any:
    """The inputs have no names, so that a plain list and a table with any columns both fit."""
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    cells = ["string"] * texts_per_row if task.startswith("text_") else ["binary"]
    answer = {"label": "string", "score": "double"}
    if task == "text_generation":
        answer = {"answer": "string"}
    outputs: list[Any] = [ColSpec(kind, name) for name, kind in answer.items()]
    return ModelSignature(Schema([ColSpec(kind) for kind in cells]), Schema(outputs))
