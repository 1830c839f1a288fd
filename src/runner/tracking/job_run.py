"""One job's MLflow run."""

import json
import re
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.core.files import scratch_folder
from runner.core.redact import redact
from runner.records.result import (
    CONFIG_FILE,
    FINDINGS_FILES,
    LOG_FILE,
    MEMORY_FILE,
    MODEL_FOLDER,
    RESULT_FILE,
    UNSENT_FILE,
    Result,
)
from runner.records.sweep import Sweep, SweepJob
from runner.tracking.served_model import save_served_model
from runner.tracking.store import MAX_VALUE_LENGTH, PARENT_TAG, Store, as_key

FLUSH_SECONDS = 5
UNSENT_FORMAT = 1
INCOMPLETE = "tracking_incomplete"  # the code of the warning about that
PRESETS = ("model=", "algorithm=", "experiment=", "data=")

Child = tuple[Sweep, SweepJob]  # a job's place in a sweep
Point = tuple[str, float, int, int]  # a metric's name, value, time in milliseconds and step


class Tracker:
    """Once a job or its sweep has started, a fault of the store costs only a warning."""

    def __init__(
        self, store: Store, values: Mapping[str, Any], result: Result, child: Child | None = None
    ) -> None:
        self.store, self._result, self._child = store, result, child
        self._values = redact(dict(values))
        self._pending: list[Point] = []
        self._last_steps: dict[str, int] = {}
        self._last_flush = time.monotonic()
        self._broken = self._has_settings = False

    def start(self) -> "Tracker":
        try:
            self._create_run()
        except Exception as error:
            if self._child is None:
                raise self.store.refusal(error) from error
            self._note(error)
        return self

    def update_settings(self, values: Mapping[str, Any]) -> None:
        self._values = redact(dict(values))

    def log_settings(self) -> None:
        """Call it when the settings are final, since MLflow never changes a param."""
        if not self._broken:
            self._attempt(self._log_params)

    def log_step(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._queue(name, value, step)
        # Each call to a server that is gone takes seconds, so there is one more, at the end.
        if time.monotonic() - self._last_flush > FLUSH_SECONDS and not self._broken:
            self._attempt(self._flush)

    def finish(self) -> bool:
        """Logs the result and ends the run. False if the store missed some of it."""
        for name, value in self._result.metrics.items():
            # MLflow shows the value at the highest step, so a curve's final value goes last.
            self._queue(name, value, self._last_steps.get(name, -1) + 1)
        self._attempt(self._send)
        if self._broken:
            unsent = {"format": UNSENT_FORMAT, "points": self._pending}
            with suppress(OSError):
                (self._result.folder / UNSENT_FILE).write_text(json.dumps(unsent))
        return not self._broken

    def send_again(self) -> None:
        """Completes a run from the job's folder."""
        result, file = self._result, self._result.folder / UNSENT_FILE
        self._pending = [tuple(point) for point in json.loads(file.read_bytes())["points"]]
        if INCOMPLETE in result.warning_codes:
            place = result.warning_codes.index(INCOMPLETE)
            del result.warnings[place], result.warning_codes[place]
        try:
            self._send()
        except Exception as error:
            raise self.store.refusal(error) from error
        result.save()
        self.store.client.log_artifact(result.mlflow_run_id, str(result.folder / RESULT_FILE))
        file.unlink()

    def _create_run(self) -> None:
        store, child = self.store, self._child
        tags = describe(self._values) | {"job_folder": str(self._result.folder)}
        tags["host"] = socket.gethostname()
        name = _run_name(tags)
        if isinstance(model := self._values.get("model"), Mapping):
            tags["checkpoint"] = str(model.get("id"))[:MAX_VALUE_LENGTH]
            tags["model"] = str(model.get("name"))[:MAX_VALUE_LENGTH]
        if presets := [one for one in self._result.overrides if one.startswith(PRESETS)]:
            tags["preset"] = " ".join(presets)[:MAX_VALUE_LENGTH]
        if child:
            sweep, job = child
            for earlier in store.children(str(sweep.mlflow_run_id), job.number):
                store.client.set_terminated(earlier.info.run_id, "KILLED")
                store.client.delete_run(earlier.info.run_id)  # a resumed job is listed once
            tags |= {PARENT_TAG: str(sweep.mlflow_run_id), "job_number": str(job.number)}
            name = job.name_in(sweep) or name
            if sweep.search and job.folder.parent != sweep.folder:
                name = f"point {job.folder.name}: {name}"
        run = store.client.create_run(store.experiment_id, tags=tags, run_name=name[:250])
        self._result.mlflow_run_id = run.info.run_id

    def _log_params(self) -> None:
        if self._has_settings:
            return
        run, tags = str(self._result.mlflow_run_id), describe(self._values)
        # MLflow's comparison plots the first few params that differ, so the choice goes first.
        self.store.log_settings(run, {"algorithm": tags["algorithm"]}, self._values)
        self.store.client.set_tag(run, "algorithm", tags["algorithm"])
        if self._child is None:
            self.store.client.update_run(run, name=_run_name(tags)[:250])
        self._has_settings = True

    def _queue(self, name: str, value: float, step: int) -> None:
        self._pending.append((as_key(name), value, int(time.time() * 1000), step))
        self._last_steps[name] = step

    def _flush(self) -> None:
        from mlflow.entities import Metric

        self._last_flush = time.monotonic()
        metrics = [Metric(*point) for point in self._pending]
        self.store.client.log_batch(self._result.mlflow_run_id, metrics=metrics)
        self._pending = []

    def _send(self) -> None:
        result = self._result
        if result.mlflow_run_id is None:
            self._create_run()
        client, run = self.store.client, result.mlflow_run_id
        try:
            self._log_params()
            self._flush()
            client.set_tag(run, "job_folder", str(result.folder))  # the job may have moved
            for tag, value in {"cpu": result.facts.cpu, "task": result.facts.task}.items():
                if value:
                    client.set_tag(run, tag, value)
            for name in (CONFIG_FILE, LOG_FILE, RESULT_FILE, MEMORY_FILE, *FINDINGS_FILES):
                if (result.folder / name).exists():
                    client.log_artifact(run, str(result.folder / name))
            if result.status == "finished" and self._values["tracking"].get("log_model"):
                with scratch_folder(result.folder) as scratch:
                    save_served_model(result, self._values, scratch / MODEL_FOLDER)
                    client.log_artifacts(run, str(scratch / MODEL_FOLDER), MODEL_FOLDER)
                    self._list_among_models(str(run), scratch / MODEL_FOLDER)
        finally:
            self.store.end_run(str(run), result.status, result.error)

    def _list_among_models(self, run: str, folder: Path) -> None:
        """MLflow's page of models does not show one that is only among a run's artifacts."""
        from mlflow.entities import LoggedModelOutput

        client, tags = self.store.client, describe(self._values)
        # A model's name may not have these characters.
        name = re.sub(r"[/:.%\"']", "-", f"{tags['model']} {tags['algorithm']}")[:250]
        model = client.create_logged_model(self.store.experiment_id, name, run, tags).model_id
        client.log_model_artifacts(model, str(folder))
        client.finalize_logged_model(model, "READY")
        client.log_outputs(run, [LoggedModelOutput(model, 0)])

    def _attempt(self, write: Callable[[], object]) -> None:
        try:
            write()
        except Exception as error:
            self._note(error)

    def _note(self, error: Exception) -> None:
        if not self._broken:
            self._result.warn(
                f"MLflow may have missed a part of this run ({redact(str(error))[:200]}). "
                f"{RESULT_FILE} is complete. Send it later with python -m runner.tracking FOLDER.",
                INCOMPLETE,
            )
        self._broken = True


def _run_name(tags: Mapping[str, str]) -> str:
    return " | ".join(tags[key] for key in ("model", "algorithm", "backend", "data"))


def describe(values: Mapping[str, Any]) -> dict[str, str]:
    """Returns the tags by which runs are found. A refused config may lack any of them."""
    model, algorithms, backend, data = (
        section if isinstance(section := values.get(name), Mapping) else {}
        for name in ("model", "algorithm", "backend", "data")
    )
    is_custom = model.get("name") == "custom"
    tags = {
        "model": Path(str(model.get("id"))).name if is_custom else model.get("name"),
        "algorithm": "+".join(name for name, own in algorithms.items() if isinstance(own, Mapping)),
        "backend": backend.get("name"),
        "data": Path(str(data["path"])).name
        if data.get("path")
        else data.get("id") or "demo sample",
    }
    return {key: str(value)[:MAX_VALUE_LENGTH] for key, value in tags.items()}
