"""What `mlflow models serve` answers with. Logged models name this module, so it must stay."""

import json
import pkgutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException

from runner.config import RuntimeConfig
from runner.core.errors import UserError
from runner.plugins import Checkpoint, registry
from runner.records.result import SERVING_FILE, SERVING_FORMAT
from runner.runtime.openvino import read_ir
from runner.runtime.static_shapes import StaticRuntime, static_lengths


class ServedModel:
    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / SERVING_FILE).read_bytes())
        if settings["format"] != SERVING_FORMAT:
            raise UserError(f"{folder} is from a later release. Upgrade compression-runner.")
        config = json.loads((folder / "config.json").read_bytes())
        checkpoint = Checkpoint(str(folder), folder, "", config, settings["trust_remote_code"])
        # A model that carries this package's code has no entry points.
        name = settings.get("task_class")
        task = pkgutil.resolve_name(name) if name else registry.load("task", settings["task"])
        self._task = task.for_serving(checkpoint, settings | {"one_row_at_a_time": True})
        self._lock = threading.Lock()
        runtime = RuntimeConfig(precision=settings["precision"], threads=None)
        self._engine = StaticRuntime(ir := read_ir(folder), runtime)
        self._engine.compile_for(static_lengths(ir, config, runtime))
        self._engine.keep_to_few_lengths(config)

    def predict(self, model_input: Any, params: Any = None) -> list[dict[str, Any]]:
        try:
            with self._lock:  # the server has several threads, and the engine one request
                return [self._task.serve(self._engine, row) for row in _rows(model_input)]
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _load_pyfunc(folder: str) -> ServedModel:
    """MLflow calls this by name."""
    return ServedModel(Path(folder))


def _rows(model_input: Any) -> Iterator[Sequence[Any]]:
    """Yields the rows of a table, a list, or a dict of columns."""
    if isinstance(model_input, Mapping):
        yield from zip(*map(np.atleast_1d, model_input.values()), strict=True)
    elif hasattr(model_input, "itertuples"):
        yield from model_input.itertuples(index=False)
    else:
        for row in np.atleast_1d(np.asarray(model_input, dtype=object)):
            yield (
                list(row.values())
                if isinstance(row, Mapping)
                else list(np.atleast_1d(np.asarray(row, dtype=object)))
            )
