"""Which MLflow store and experiment runs go to."""

import logging
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from runner.core.command import interrupts_deferred
from runner.core.errors import UserError
from runner.core.redact import redact
from runner.tracking.database import ensure_database

SQLITE = "sqlite:///"
PARENT_TAG = "mlflow.parentRunId"
MAX_VALUE_LENGTH = 6000
# MLflow's status for each of ours. Any other is FAILED.
RUN_STATUS = {
    "finished": "FINISHED",
    "skipped": "FINISHED",
    "killed": "KILLED",
    "interrupted": "KILLED",
}
# Without it, the UI opens on traces of language-model applications, and not on the runs.
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}


class _WholeCalls:
    """A call that Ctrl-C cuts short can leave its transaction open, and SQLite locked."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return interrupts_deferred()(getattr(self._client, name))


@dataclass
class Store:
    uri: str
    experiment: str

    @classmethod
    def named_by(cls, values: Mapping[str, Any], cwd: Path) -> "Store":
        """Finds the store even in an invalid config, so that a refused job is recorded too."""
        tracking = values.get("tracking")
        tracking = tracking if isinstance(tracking, Mapping) else {}
        uri = str(tracking.get("uri") or os.environ.get("MLFLOW_TRACKING_URI") or "")
        if not uri:
            output = (cwd / Path(str(values.get("output_dir"))).expanduser()).resolve()
            uri = f"{SQLITE}{output / 'mlflow.db'}"
        elif uri.startswith(SQLITE):
            uri = f"{SQLITE}{cwd / uri.removeprefix(SQLITE)}"
        return cls(uri, str(tracking.get("experiment") or "runner"))

    @property
    def is_sqlite(self) -> bool:
        return self.uri.lower().startswith("sqlite")  # with any driver

    @property
    def ui_command(self) -> str:
        """The command that opens the UI, or its address if a server runs it already."""
        uri = str(redact(self.uri))
        if uri.startswith(("http://", "https://")):
            return uri
        command = [sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", uri]
        return f"MLFLOW_DISABLE_TELEMETRY=true {shlex.join(command)}"

    @property
    def client(self) -> Any:
        client = self._opened[0]
        return _WholeCalls(client) if self.is_sqlite else client

    @property
    def experiment_id(self) -> str:
        return self._opened[1]

    def refusal(self, error: Exception) -> UserError:
        return UserError(
            redact(f"Cannot use the MLflow store at {self.uri}: {str(error)[:300]}\n")
            + "Check tracking.uri, tracking.experiment and MLFLOW_TRACKING_URI."
        )

    def end_run(self, run: str, status: str, error: str | None = None) -> None:
        self.client.set_tag(run, "status", status)
        if error:
            self.client.set_tag(run, "error", error[:MAX_VALUE_LENGTH])
        self.client.set_terminated(run, RUN_STATUS.get(status, "FAILED"))

    def log_settings(self, run: str, first: Mapping[str, str], values: Mapping[str, Any]) -> None:
        """Logs a config as params. Those in `first` come first, and take its values' place."""
        from mlflow.entities import Param

        settings = {
            **first,
            **{key: text for key, text in _flatten(values) if text != "{}"},
            **first,
        }
        params = {as_key(key): value[:MAX_VALUE_LENGTH] for key, value in settings.items()}
        self.client.log_batch(run, params=[Param(*pair) for pair in params.items()])

    def children(self, parent: str, number: int | None = None) -> list[Any]:
        # Both go into a query, and the first comes from a file.
        conditions = [f"tags.`{PARENT_TAG}` = '{int(parent, 16):032x}'"]
        conditions += [] if number is None else [f"tags.job_number = '{number:d}'"]
        query, runs, token = " and ".join(conditions), [], None
        while True:
            page = self.client.search_runs([self.experiment_id], query, page_token=token)
            runs += page
            if not (token := page.token):
                return runs

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        # MLflow's defaults wait for minutes on a server that is not there.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        from mlflow import MlflowClient

        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.ERROR)

        lock: Any = nullcontext()
        artifacts = database = None
        if self.uri.startswith(SQLITE):
            database = Path(self.uri.removeprefix(SQLITE).partition("?")[0])
            database.parent.mkdir(parents=True, exist_ok=True)
            # Processes that create one store at the same moment crash.
            lock = FileLock(f"{database}.lock")
            artifacts = (database.parent / "mlflow-artifacts").as_uri()
        with lock:
            if database:
                ensure_database(database)
            client = MlflowClient(self.uri)
            if found := client.get_experiment_by_name(self.experiment):
                return client, found.experiment_id
            return client, client.create_experiment(self.experiment, artifacts, TRAINING_VIEW)


def as_key(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        # A label map's keys are the user's text, which MLflow may refuse as keys.
        if isinstance(value, Mapping) and value and key != "label_map":
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)
