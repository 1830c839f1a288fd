"""What commit 9f53ffa stored still opens. That commit is taken from git, and run."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import mlflow
import pytest
import tiny
import torch
from processes import install, results, start, store

import runner
from runner import predict
from runner.planning import reference

RELEASE = "9f53ffa"
EXACT = "runtime.precision=f32"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        ["git", "archive", RELEASE], cwd=Path(__file__).parents[1], capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def test_its_example_plugin_runs_unchanged(source, use_plugins, run_job, tmp_path):
    use_plugins(install(source / "examples/plugin", tmp_path))
    job = run_job("experiment=packed", "algorithm.zeroed_share=0.5")
    assert (runner.load(job.folder).bert.pooler.dense.weight == 0).float().mean() == 0.5
    assert 0 < job.metrics["archive_mb"] < job.metrics["size_mb"]


def test_its_jobs_sweeps_references_models_and_stores_open(
    source, classifier_folder, reviews_folder, run_job, tmp_path
):
    command = (
        *("-m", "model=custom", f"model.id={classifier_folder}", f"data.path={reviews_folder}"),
        *("algorithm=refit_pruning", "algorithm.target_sparsity=0.3,0.5", "benchmark.seconds=0"),
        *("tracking.log_model=true", "gate.reference=expected.yaml", "gate.write_reference=true"),
        *("runtime.precision=f32", "data.label_map={negative:NEGATIVE,positive:POSITIVE}"),
    )
    site = install(source, tmp_path / "site")
    with start(*command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}) as process:
        while not list(tmp_path.glob("outputs/sweeps/*/1/job.log")):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGINT)
        process.communicate(timeout=600)
    (sweep,), (stored, _) = tmp_path.glob("outputs/sweeps/*"), results(tmp_path)
    assert "quality" not in stored["metrics"]  # so it was the old code that ran
    assert json.loads((sweep / "sweep.json").read_text())["status"] == "interrupted"

    result = runner.Result.load(sweep / "0")
    assert stored["metrics"].items() <= result.metrics.items()
    assert result.metrics["quality_drop_high"] == stored["metrics"]["accuracy_drop_high"]
    assert result.quality_metric == {"name": "accuracy", "greater_is_better": True}
    assert len(result.warning_codes) == len(stored["warnings"])

    network, texts = runner.load(sweep / "0"), [text for text, _ in tiny.reviews(100, seed=2)]
    assert sum(map(torch.numel, network.parameters())) == stored["metrics"]["parameters"]

    client = store(tmp_path)
    logged = client.download_artifacts(result.mlflow_run_id, "model", str(tmp_path))
    answers = mlflow.pyfunc.load_model(logged).predict(texts)
    right = [one["label"].lower() == tiny.CLASSES[n % 2] for n, one in enumerate(answers)]
    assert sum(right) / 100 == stored["metrics"]["accuracy"]

    moved, output = shutil.copytree(sweep / "0/model", tmp_path / "moved"), tmp_path / "out.csv"
    predict.main([str(moved), str(reviews_folder / "validation.csv"), "-o", str(output), EXACT])
    rows = list(csv.DictReader(output.read_text().splitlines()))
    assert [row["prediction"] for row in rows] == [one["label"] for one in answers]
    models = (f"model.id={moved}", f"evaluation.reference={sweep / '0/model'}")
    scored = run_job(*models, "algorithm=none", "benchmark.enabled=false", EXACT)
    assert scored.metrics["accuracy"] == stored["metrics"]["accuracy"]

    subprocess.run([sys.executable, "-m", "runner.report", sweep], check=True)
    rows = list(csv.DictReader((sweep / "report.csv").read_text("utf-8-sig").splitlines()))
    assert float(rows[1]["quality"]) == stored["metrics"]["accuracy"]

    # Its model is no better than chance, with which no reference is written any more.
    old_reference = shutil.copy(tmp_path / "expected.yaml", tmp_path / "old.yaml")
    with start(*command, cwd=tmp_path) as process:
        printed = process.communicate(timeout=600)[0]
    assert f"Resuming the sweep in {sweep}" in printed
    first, second = results(tmp_path)[:2]
    assert second["metrics"]["sparsity"] == pytest.approx(0.5, abs=0.01)
    assert reference.misses(old_reference, first["metrics"]) == []
    assert reference.misses(old_reference, second["metrics"]) != []
    parent = json.loads((sweep / "sweep.json").read_text())["mlflow_run_id"]
    runs = [client.get_run(job["mlflow_run_id"]) for job in (stored, first, second)]
    assert {run.data.tags["mlflow.parentRunId"] for run in runs} == {parent}
