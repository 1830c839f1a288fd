"""A sweep's parent run."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.core.redact import redact
from runner.records.result import Result
from runner.records.sweep import Sweep
from runner.tracking.store import MAX_VALUE_LENGTH, Store

KEY = re.compile(r"\w+(\.\w+)*")


def start_parent(store: Store, sweep: Sweep, values: Mapping[str, Any] | None = None) -> str:
    """Reopens the run of a sweep that resumes. `values` are its config, before any swept value."""
    try:
        if sweep.mlflow_run_id and _is_active(store, sweep.mlflow_run_id):
            store.client.update_run(sweep.mlflow_run_id, "RUNNING")
            return sweep.mlflow_run_id
        command = " ".join(sweep.overrides)
        tags = {"sweep_folder": str(sweep.folder), "command": command[:MAX_VALUE_LENGTH]}
        kind = "evaluation" if sweep.is_evaluation else "sweep"
        name = f"{kind}: {' '.join(sweep.swept) or command}"[:250]
        run = store.client.create_run(store.experiment_id, tags=tags, run_name=name)
        pairs = (one.lstrip("+~").partition("=") for one in sweep.overrides)
        typed = {key: text for key, is_set, text in pairs if is_set and KEY.fullmatch(key)}
        # A swept section's values are only those of its first option.
        swept = {one.lstrip("+~").partition("=")[0] for one in sweep.swept}
        fixed = {key: value for key, value in (values or {}).items() if key not in swept}
        store.log_settings(run.info.run_id, typed, redact(fixed))
        return str(run.info.run_id)
    except Exception as error:
        raise store.refusal(error) from error


def finish_parent(
    store: Store, sweep: Sweep, results: Sequence[Result], files: Sequence[Path]
) -> None:
    client, parent = store.client, str(sweep.mlflow_run_id)
    children = [*results, *sweep.point_results()]
    by_run = {result.mlflow_run_id: result for result in children}
    by_folder = {str(result.folder): result for result in children}
    for child in store.children(parent):
        if child.info.status == "RUNNING":  # its supervisor was killed
            run = child.info.run_id
            result = by_run.get(run) or by_folder.get(child.data.tags.get("job_folder"))
            store.end_run(run, *((result.status, result.error) if result else ("killed", None)))
    counts = {"jobs": len(results)} | Counter(f"jobs_{result.status}" for result in results)
    for name, count in counts.items():
        client.log_metric(parent, name, count)
    if cpus := {result.facts.cpu for result in results} - {None}:
        client.set_tag(parent, "cpu", ", ".join(sorted(map(str, cpus))))
    if sweep.winner:
        client.set_tag(parent, "winner", str(sweep.folder / sweep.winner))
    for file in files:
        client.log_artifact(parent, str(file))
    store.end_run(parent, sweep.status)


def _is_active(store: Store, run: str) -> bool:
    from mlflow.exceptions import MlflowException

    try:
        return bool(store.client.get_run(run).info.lifecycle_stage == "active")
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return False
        raise
