import os
import socket
import subprocess
import sys

import mlflow
import pytest
from mlflow import MlflowClient

from runner import Result, UserError
from runner.core.redact import redact
from runner.tracking.job_run import Tracker
from runner.tracking.store import Store

TRACK_FOUR_RUNS = """
import multiprocessing
from pathlib import Path
import mlflow.store.tracking.sqlalchemy_store
from runner import Result
from runner.tracking.job_run import Tracker
from runner.tracking.store import Store

def track(_):
    values = {"output_dir": "outputs", "tracking": {}}
    result = Result(status="finished", folder=Path.cwd())
    together.wait()
    return Tracker(Store.named_by(values, Path.cwd()), values, result).start().finish()

context = multiprocessing.get_context("fork")
together = context.Barrier(4)
with context.Pool(4) as pool:
    assert all(pool.map(track, range(4), chunksize=1))
"""


def test_four_jobs_can_create_one_store_at_once(tmp_path):
    for name in ("config.yaml", "job.log", "result.json"):
        (tmp_path / name).touch()
    subprocess.run([sys.executable, "-c", TRACK_FOUR_RUNS], cwd=tmp_path, check=True)
    client = MlflowClient(f"sqlite:///{tmp_path}/outputs/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("runner").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 4


def test_the_environment_names_the_store_unless_the_config_does(configure, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mine.db")
    result = Result(status="finished", folder=tmp_path)

    def start(*overrides):
        values = configure(*overrides).model_dump(mode="json")
        return Tracker(Store.named_by(values, tmp_path), values, result).start()

    assert start().store.ui_command.endswith(f"{tmp_path}/mine.db")
    assert MlflowClient(f"sqlite:///{tmp_path}/mine.db").get_run(result.mlflow_run_id)

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        with pytest.raises(UserError, match=f"Cannot use the MLflow store at {uri}"):
            start(f"tracking.uri={uri}")


def test_a_password_in_a_url_is_hidden():
    stored = {"overrides": ["tracking.uri=postgresql://me:p@ss@localhost/runs"], "seed": 0}
    assert redact(stored) == {
        "overrides": ["tracking.uri=postgresql://me:***@localhost/runs"],
        "seed": 0,
    }


def test_importing_runner_turns_telemetry_off():
    check = (
        "import runner, huggingface_hub.constants as hub, openvino_telemetry as ov\n"
        "from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY\n"
        "assert hub.HF_HUB_DISABLE_TELEMETRY and MLFLOW_DISABLE_TELEMETRY.get()\n"
        "assert ov.Telemetry.opted_out_by_env()"
    )
    clean = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    assert subprocess.run([sys.executable, "-c", check], env=clean).returncode == 0


def test_a_logged_model_is_listed_and_a_run_names_its_checkpoint(run_job, configure, tmp_path):
    overrides = ("algorithm=none", "tracking.log_model=true", f"output_dir={tmp_path}")
    result = run_job(*overrides, "benchmark.enabled=false").result
    values = configure("model=custom", "model.id=my/bert.v2", *overrides).model_dump(mode="json")
    tracker = Tracker(store := Store.named_by(values, tmp_path), values, result).start()
    assert tracker.finish(), result.warnings
    (model,) = store.client.search_logged_models([store.experiment_id])
    assert (model.source_run_id, model.status) == (result.mlflow_run_id, "READY")
    served = mlflow.pyfunc.load_model(model.artifact_location)
    assert served.predict(["good great"])[0]["label"] == "positive"
    tags = store.client.get_run(result.mlflow_run_id).data.tags
    assert (tags["checkpoint"], tags["preset"]) == ("my/bert.v2", "algorithm=none")
    assert tags["cpu"] == result.environment["cpu"]
