"""The job's IR as an MLflow model. `runner.serving` answers with it."""

import json
import shutil
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from runner.cache.links import link_or_copy
from runner.serving import FORMAT, SERVING_FILE


def save_served_model(model: Path, task: str, values: Mapping[str, Any], folder: Path) -> None:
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
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module="runner.serving",
        data_path=str(data),
        pip_requirements=[f"compression-runner>={version('compression-runner')}"],
    )
