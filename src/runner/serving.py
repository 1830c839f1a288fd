"""What `mlflow models serve` answers with. Logged models name this module, so it must stay."""

import json
import pkgutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException

from runner.config import RuntimeConfig
from runner.core.errors import UserError
from runner.core.memory import MappedWeights, release_freed_memory
from runner.plugins import registry
from runner.records.result import SERVING_FILE, SERVING_FORMAT
from runner.runtime.predictor import Answer, Predictor, PredictorOptions
from runner.runtime.rows import decode_file
from runner.runtime.saved_model import SavedModel
from runner.runtime.static_shapes import open_for_serving


class ServedModel:
    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / SERVING_FILE).read_bytes())
        if settings["format"] != SERVING_FORMAT:
            raise UserError(f"{folder} is from a later release. Upgrade compression-runner.")
        # A model that carries this package's code has no entry points.
        if name := settings.get("predictor_class"):
            predictor_class = pkgutil.resolve_name(name)
        else:
            predictor_class = registry.load("task", settings["task"]).predictor_class
        saved = SavedModel(folder)
        checkpoint = saved.as_checkpoint(settings["trust_remote_code"], with_digest=False)
        options = PredictorOptions(
            new_tokens=settings["new_tokens"], chat_template=settings["chat_template"]
        )
        self._predictor: Predictor = predictor_class(checkpoint, options)
        runtime = RuntimeConfig(precision=settings["precision"], threads=None)
        open_graph = partial(open_for_serving, checkpoint.config)
        self._engine = self._predictor.open(saved, runtime, open_graph)
        release_freed_memory()
        self._weights = MappedWeights()
        self._lock = threading.Lock()  # the server has several threads, and the engine one request

    def predict(self, model_input: Any, params: Any = None) -> list[Answer]:
        try:
            with self._lock:
                return list(map(self._answer, _rows(model_input)))
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _answer(self, cells: Sequence[Any]) -> Answer:
        """Runs each row alone, so that the runtime meets few shapes and its memory levels off."""
        predictor, serving = self._predictor, self._predictor.serving
        if serving is None:
            raise UserError(f"{type(predictor).__name__} has no `serving`, so it cannot be served.")
        if serving.cell_type == "binary":
            cells = list(map(decode_file, cells))
        row = predictor.read_row(cells[0] if len(cells) == 1 else cells)
        (answer,) = predictor.answer(self._engine, [row], 1)
        self._weights.release_if_grown()
        return {key: answer[serving.renamed.get(key, key)] for key in serving.example_answer}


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
