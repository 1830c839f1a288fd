"""The server's process, and the bundle that serves without this package."""

import base64
import json
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import kinds
import pytest
import yaml
from clean_environment import HIDE_OTHER_PACKAGES
from servers import as_a_process, client_of

from runner import Predictor
from runner.records.origin import Origin
from runner.serve.command import main

IN_A_CLEAN_ENVIRONMENT = f"""{HIDE_OTHER_PACKAGES}
import runpy

sys.argv.pop(0)
folder = Path(sys.argv[0]).parent
allowed = hide_other_packages(folder)
assert allowed.isdisjoint({"torch", "transformers", "scipy", "compression-runner"})
sys.path.insert(0, str(folder))
metadata.entry_points = lambda **_: metadata.EntryPoints()
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def bundled(model, folder, *options):
    command = [sys.executable, "-m", "runner.serve", model, "--bundle", folder, *options]
    subprocess.run(command, check=True)
    return folder


def assert_answers_as_the_predictor(address, kind, delivered, folder):
    model, _, data = delivered(kind)
    rows = kinds.requests_for(kind, data, folder)[0]
    expected = [answer["prediction"] for answer in Predictor.load(model).predict(rows)]
    if kind in ("vit", "resnet", "wav2vec2"):
        rows = [base64.b64encode(Path(path).read_bytes()).decode() for path in rows]
    with client_of(address) as client:
        answers = client.post("/", json={"inputs": rows, "raw_scores": kind == "reranker"}).json()
    for answer, wanted in zip(answers, expected, strict=True):
        if kind == "embedder":
            assert answer == pytest.approx(wanted, abs=1e-5)
        elif kind in ("tagger", "reader"):
            assert answer["prediction"] == wanted
        elif kind in ("reranker", "ratings"):
            assert answer[0]["score"] == pytest.approx(wanted, abs=1e-4)
        elif kind == "topics":
            assert [cell["label"] for cell in answer if cell["score"] > 0.5] == wanted
        else:
            assert answer[0]["label"] == wanted


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, marks=() if kind in ("embedder", "vit") else pytest.mark.slow)
        for kind in kinds.KINDS
        if kind != "llama"
    ],
)
def test_a_bundle_serves_with_its_requirements_alone(delivered, tmp_path, kind):
    name = 'a "name" with {braces}\n'
    made = bundled(delivered(kind)[0], tmp_path / "bundle", "--name", name)
    folder = made.rename(tmp_path / "moved")
    assert not [file for file in folder.rglob("*") if file.is_symlink()]
    with as_a_process("-c", IN_A_CLEAN_ENVIRONMENT, folder / "serve.py") as (_, address):
        assert_answers_as_the_predictor(address, kind, delivered, tmp_path)
        with client_of(address) as client:
            assert client.get("/info").json()["model_id"] == name


@pytest.mark.slow
def test_the_dockerfiles_steps_work_in_a_new_virtual_environment(delivered, tmp_path):
    folder = bundled(delivered("classifier")[0], tmp_path / "bundle")
    steps = dict(line.split(" ", 1) for line in (folder / "Dockerfile").read_text().splitlines())
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "new"], check=True)
    python = tmp_path / "new/bin/python"
    subprocess.run([python, *shlex.split(steps["RUN"])[1:]], cwd=folder, check=True)
    arguments = [*json.loads(steps["CMD"])[1:], "--host", "127.0.0.1"]
    with as_a_process(*arguments, python=python, cwd=folder, env={"PYTHONPATH": ""}) as (
        _,
        address,
    ):
        assert_answers_as_the_predictor(address, "classifier", delivered, tmp_path)


def test_sigterm_finishes_the_request_in_flight_and_no_text_is_logged(delivered):
    arguments = ("-m", "runner.serve", delivered("classifier")[0])
    with as_a_process(*arguments, env={"RUNNER_API_KEY": "k3y"}) as (process, address):
        host, port = re.fullmatch(r"http://(.*):(\d+)", address).groups()
        assert host == "127.0.0.1"
        body = b'{"inputs": "private words"}'
        head = f"POST /predict?private HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n"
        head += "Authorization: Bearer k3y\r\nExpect: 100-continue\r\n\r\n"
        with client_of(address) as client:
            assert client.post("/predict", content=body).status_code == 401
        with socket.create_connection((host, port)) as connection:
            connection.sendall(head.encode())
            assert b" 100 " in connection.recv(100)
            process.send_signal(signal.SIGTERM)
            with suppress(ConnectionError):
                while True:  # until it takes no new client
                    socket.create_connection((host, port)).close()
                    time.sleep(0.05)
            connection.sendall(body)
            answer = connection.makefile("rb").read()
        assert b" 200 " in answer
        assert b'"label"' in answer
        assert process.wait(30) == 0
        assert not re.search("private|k3y", process.stdout.read())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{model} --port {taken}", "Cannot listen on port .*another --port"),
        ("{model} --port 70000", "not a number from 0"),
        ("{model} --port 0 --role query", "no embedder"),
        ("{tmp} --port 0", "has no openvino_model.xml"),
        ("{model} --bundle {tmp}", "exists, and nothing in it is replaced"),
        ("{model} --bundle {model}/inner", "in the model's folder"),
        ("{model} --bundle {tmp}/new --port 1", "does not keep --port"),
        ("{llama} --bundle {tmp}/new", "OpenVINO GenAI"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(
    delivered, command, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    (tmp_path / "mine.txt").write_text("mine")
    models = {"model": delivered("classifier")[0], "llama": delivered("llama")[0]}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        filled = arguments.format(**models, tmp=tmp_path, taken=taken.getsockname()[1])
        status, printed = command(*filled.split(), main=main)
    assert status
    assert re.search(message, printed)
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]


def test_a_bundle_keeps_the_settings_that_only_the_jobs_folder_had(delivered, configure, tmp_path):
    _, job, data = delivered("ratings")
    old = shutil.copytree(job.folder, tmp_path / "job")
    (old / "model/runner.json").unlink()
    (old / "config.yaml").write_text(yaml.safe_dump(configure(*data).model_dump(mode="json")))
    job.result.model_copy(update={"folder": old}).save()
    main([str(old), "--bundle", str(tmp_path / "bundle")])
    assert Origin.load(tmp_path / "bundle/model").task == "text_regression"
