"""MLflow's real server on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import quote
from wsgiref.simple_server import make_server

import httpx
import pytest
from mlflow import MlflowClient
from omegaconf import OmegaConf
from processes import results

from runner import Result
from runner.tracking.__main__ import main as send
from runner.tracking.job_run import Tracker
from runner.tracking.store import Store


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(folder, port, *arguments, **variables):
    command = [sys.executable, "-m", "mlflow", *arguments, "--host=127.0.0.1", f"--port={port}"]
    path = os.pathsep.join([sys.executable.rpartition("/")[0], os.environ["PATH"]])
    with (folder / f"{port}.log").open("a") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            stdout=log,
            stderr=log,
            start_new_session=True,
            env=os.environ | variables | {"PATH": path},
        )
    try:
        uri, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 240
        while True:
            with suppress(httpx.TransportError):
                if httpx.get(f"{uri}/health", trust_env=False).is_success:
                    break
            assert process.poll() is None and time.monotonic() < deadline, (
                folder / f"{port}.log"
            ).read_text()
            time.sleep(0.3)
        yield uri
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def tracking_server(folder, port):
    options = ("server", "--backend-store-uri=sqlite:///server.db", "--workers=1")
    return serving(folder, port, *options, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")


@pytest.fixture
def server_in_a_thread(empty_store, tmp_path, monkeypatch):
    """MLflow's own application, which starts much sooner here than in a process."""
    from mlflow import server

    database = shutil.copy(empty_store, tmp_path / "server.db")
    monkeypatch.setenv(server.BACKEND_STORE_URI_ENV_VAR, f"sqlite:///{database}")
    monkeypatch.setenv(server.ARTIFACT_ROOT_ENV_VAR, str(tmp_path / "artifacts"))

    @contextmanager
    def listen(port):
        listener = make_server("127.0.0.1", port, server.app)
        threading.Thread(target=listener.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            listener.shutdown()
            listener.server_close()

    return listen


def test_what_a_server_missed_while_it_was_away_can_be_sent_later(
    server_in_a_thread, configure, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    port, result = (
        free_port(),
        Result(status="finished", metrics={"accuracy": 0.5}, folder=tmp_path),
    )
    with server_in_a_thread(port) as uri:
        values = configure(f"tracking.uri={uri}").model_dump(mode="json")
        OmegaConf.save(values, tmp_path / "config.yaml")
        tracker = Tracker(Store.named_by(values, tmp_path), values, result).start()
    tracker.log_step(0, {"loss": 2.0})
    tracker.log_step(1, {"loss": 1.0})
    assert not tracker.finish()
    assert "python -m runner.tracking" in result.warnings[0]
    result.save()

    with server_in_a_thread(port) as uri:
        send([str(tmp_path)])
        client = MlflowClient(uri)
        run = client.get_run(result.mlflow_run_id)
        assert (run.info.status, run.data.metrics) == ("FINISHED", {"accuracy": 0.5, "loss": 1.0})
        assert [point.value for point in client.get_metric_history(run.info.run_id, "loss")] == [
            2,
            1,
        ]
    assert Result.load(tmp_path).warnings == []
    assert not (tmp_path / "unsent.json").exists()


def browse(url, screenshot):
    """The page's DOM. Every host but loopback is out of the browser's reach."""
    flags = [
        *("--headless", "--no-sandbox", "--disable-gpu", "--disable-quic", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
        *("--window-size=1900,1500", "--virtual-time-budget=30000", "--hide-scrollbars"),
        *(
            f"--user-data-dir={screenshot.with_suffix('')}",
            f"--screenshot={screenshot}",
            "--dump-dom",
        ),
    ]
    page = subprocess.run(["chromium", *flags, url], capture_output=True, text=True, timeout=240)
    assert screenshot.exists(), page.stderr
    return page.stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_sweep_on_a_server_can_be_compared_in_a_browser_and_served(launch, tmp_path):
    with tracking_server(tmp_path, free_port()) as uri:
        process = launch(
            "-m", "algorithm=none,quantization", f"tracking.uri={uri}", "tracking.log_model=true"
        )
        printed = process.communicate(timeout=900)[0]
        assert process.returncode == 0, printed
        assert [job["warnings"] for job in results(tmp_path)] == [[], []]
        ids = [job["mlflow_run_id"] for job in results(tmp_path)]
        experiment = MlflowClient(uri).get_run(ids[0]).info.experiment_id
        query = f"runs={quote(json.dumps(ids))}&experiments={quote(json.dumps([experiment]))}"
        comparison = browse(f"{uri}/#/compare-runs?{query}", tmp_path / "mlflow.png")
        for text in ("algorithm=none", "algorithm=quantization", "size_mb"):
            assert text in comparison
        (page,) = tmp_path.glob("outputs/sweeps/*/report.html")
        report = browse(page.as_uri(), tmp_path / "report.png")
        assert (report.count("<svg"), report.count("<tr class=")) == (2, 3)

        serve = ("models", "serve", f"--model-uri=runs:/{ids[1]}/model", "--env-manager=local")
        with serving(tmp_path, free_port(), *serve, MLFLOW_TRACKING_URI=uri) as model:
            request = {"inputs": ["wordaa lovely wordbb superb", "awful wordcc dull wordab"]}
            answer = httpx.post(f"{model}/invocations", json=request, timeout=120, trust_env=False)
    assert [row["label"] for row in answer.json()["predictions"]] == ["positive", "negative"]
