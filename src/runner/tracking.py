"""The only writer to MLflow."""

import logging
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock

from runner.config import Config
from runner.errors import UserError
from runner.redact import redact
from runner.result import ANSWERS_FILE, CONFIG_FILE, LOG_FILE, MEMORY_FILE, RESULT_FILE, Result

SQLITE = "sqlite:///"
MAX_VALUE_LENGTH = 6000
FLUSH_SECONDS = 5
RUN_STATUS = {"finished": "FINISHED", "killed": "KILLED", "interrupted": "KILLED"}


class Tracker:
    """One job's MLflow run. Once it has started, a fault of the store costs the job a warning."""

    def __init__(self, config: Config, cwd: Path, result: Result) -> None:
        self._uri = _store_uri(config, cwd)
        self._result = result
        self._pending: list[Any] = []
        self._last_flush = time.monotonic()
        self._last_steps: dict[str, int] = {}
        self._broken = False
        try:
            self._start(config)
        except Exception as error:
            raise UserError(
                f"Cannot use the MLflow store at {self._uri}: {str(error)[:300]}\n"
                "Check tracking.uri, tracking.experiment and MLFLOW_TRACKING_URI."
            ) from error

    @property
    def ui_command(self) -> str:
        """What opens the UI, or its address if a server runs it already."""
        uri = str(redact(self._uri))
        if uri.startswith(("http://", "https://")):
            return uri
        command = [sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", uri]
        return f"MLFLOW_DISABLE_TELEMETRY=true {shlex.join(command)}"

    def log_step(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._queue(name, value, step)
        if time.monotonic() - self._last_flush > FLUSH_SECONDS:
            self._attempt(self._flush)

    def finish(self) -> bool:
        """Logs the result and ends the run. False if the store missed some of it."""
        result = self._result
        for name, value in result.metrics.items():
            # MLflow shows the value at the highest step, so a curve's final value goes last.
            self._queue(name, value, self._last_steps.get(name, -1) + 1)
        self._attempt(self._flush)
        self._attempt(self._log_outcome)
        status = RUN_STATUS.get(result.status, "FAILED")
        self._attempt(lambda: self._client.set_terminated(self._run_id, status))
        return not self._broken

    def _start(self, config: Config) -> None:
        # MLflow's defaults wait for minutes on a server that is not there.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        from mlflow import MlflowClient
        from mlflow.entities import Param

        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.ERROR)

        lock: Any = nullcontext()
        artifacts = None
        if self._uri.startswith(SQLITE):
            database = Path(self._uri.removeprefix(SQLITE))
            database.parent.mkdir(parents=True, exist_ok=True)
            # Processes that create one store at the same moment crash.
            lock = FileLock(f"{database}.lock")
            artifacts = (database.parent / "mlflow-artifacts").as_uri()
        with lock:
            self._client = MlflowClient(self._uri)
            name = config.tracking.experiment
            found = self._client.get_experiment_by_name(name)
            experiment = (
                found.experiment_id if found else self._client.create_experiment(name, artifacts)
            )

        tags = {
            "model": config.model.name,
            "algorithm": "+".join(config.algorithm),
            "backend": config.backend.name,
            "job_folder": str(self._result.folder),
        }
        run = self._client.create_run(experiment, tags=tags, run_name=run_name(config))
        self._run_id = self._result.mlflow_run_id = run.info.run_id
        settings = _flatten(redact(config.model_dump(mode="json")))
        params = [Param(_key(key), value[:MAX_VALUE_LENGTH]) for key, value in settings]
        self._attempt(lambda: self._client.log_batch(self._run_id, params=params))

    def _queue(self, name: str, value: float, step: int) -> None:
        from mlflow.entities import Metric

        self._pending.append(Metric(_key(name), value, int(time.time() * 1000), step))
        self._last_steps[name] = step

    def _flush(self) -> None:
        self._last_flush = time.monotonic()
        self._client.log_batch(self._run_id, metrics=self._pending)
        self._pending = []

    def _log_outcome(self) -> None:
        result = self._result
        self._client.set_tag(self._run_id, "status", result.status)
        if result.error:
            self._client.set_tag(self._run_id, "error", result.error[:MAX_VALUE_LENGTH])
        for name in (CONFIG_FILE, LOG_FILE, RESULT_FILE, MEMORY_FILE, ANSWERS_FILE):
            if (result.folder / name).exists():
                self._client.log_artifact(self._run_id, str(result.folder / name))

    def _attempt(self, write: Callable[[], object]) -> None:
        try:
            write()
        except Exception as error:
            if not self._broken:
                self._result.warnings.append(
                    f"MLflow may have missed a part of this run ({redact(str(error))[:200]}). "
                    f"{RESULT_FILE} is complete."
                )
            self._broken = True


def run_name(config: Config) -> str:
    model = Path(config.model.id).name if config.model.name == "custom" else config.model.name
    data = config.data.path.name if config.data.path else config.data.id or "demo sample"
    return f"{model} | {'+'.join(config.algorithm)} | {config.backend.name} | {data}"


def _store_uri(config: Config, cwd: Path) -> str:
    uri = config.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        return f"{SQLITE}{config.output_dir / 'mlflow.db'}"
    return f"{SQLITE}{cwd / uri.removeprefix(SQLITE)}" if uri.startswith(SQLITE) else uri


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        # A label map's keys are the user's text, which MLflow may refuse as keys.
        if isinstance(value, Mapping) and value and key != "label_map":
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)


def _key(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)
