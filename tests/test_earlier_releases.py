"""What earlier releases stored still opens. Each release is taken from git, and run."""

import csv
import functools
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
from kinds import EXACT, KINDS, assert_same_answers, job_of, predict_without_torch, requests_for
from processes import install, results, start, store

import runner
from runner import cli, predict
from runner.planning import reference
from runner.report import __main__ as report_command

FIRST, SECOND = "9f53ffa", "6c4078a"
# Runs jobs in one process, as the supervisor would in many.
SECOND_RELEASES_JOBS = """
import json, sys
from pathlib import Path
from runner import predict
from runner.core.events import Reporter
from runner.core.result import Result
from runner.execution import pipeline
from runner.planning.compose import compose_values
from runner.planning.plan import resolve
from runner.tracking.served_model import save_served_model

for folder, overrides, table in json.load(sys.stdin):
    folder = Path(folder)
    folder.mkdir()
    config = resolve(compose_values(overrides), overrides, folder)
    result = Result(status="finished", overrides=overrides, folder=folder)
    pipeline.run(config, folder, Reporter(result.take))
    result.save()
    predict.main([str(folder / "model"), table, "-o", str(folder / "predictions.jsonl")])
    if folder.name in ("classifier", "embedder"):
        save_served_model(result, config.model_dump(mode="json"), folder / "logged")
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    @functools.cache
    def check_out(commit):
        folder = tmp_path_factory.mktemp("release")
        archive = subprocess.run(
            ["git", "archive", commit], cwd=Path(__file__).parents[1], capture_output=True
        )
        if archive.returncode:
            pytest.skip(f"needs a clone that has commit {commit}")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        return folder

    return check_out


@pytest.mark.parametrize("commit", [FIRST, SECOND])
def test_the_example_plugin_runs_unchanged(release, use_plugins, run_job, tmp_path, commit):
    use_plugins(install(release(commit) / "examples/plugin", tmp_path))
    job = run_job("experiment=packed", "algorithm.zeroed_share=0.5")
    assert (runner.load(job.folder).bert.pooler.dense.weight == 0).float().mean() == 0.5
    assert 0 < job.metrics["archive_mb"] < job.metrics["size_mb"]


def test_the_second_releases_results_and_models_open_for_each_task(
    release, tiny_overrides, family_job, lm_job, tmp_path
):
    encoders, jobs, rows = [kind for kind in KINDS if kind != "llama"], [], {}
    usual = [*tiny_overrides, f"cache.dir={tmp_path / 'cache'}", f"output_dir={tmp_path}", EXACT]
    usual += ["benchmark.enabled=false", "finetune.epochs=2"]
    for kind in encoders:
        own = job_of(kind, tmp_path / "given" / kind, family_job, lm_job)
        # That release scored clips cut to this length, and did not cut them when it predicted.
        own = [one for one in own if not one.startswith("data.max_length")]
        rows[kind], table = requests_for(kind, own, tmp_path)
        algorithm = "token_merging" if kind == "vit" else "none"  # its structure has format 2
        jobs.append([str(tmp_path / kind), [*usual, *own, f"algorithm={algorithm}"], str(table)])
    environment = os.environ | {"PYTHONPATH": str(install(release(SECOND), tmp_path / "site"))}
    command = [sys.executable, "-c", SECOND_RELEASES_JOBS]
    done = subprocess.run(
        command, input=json.dumps(jobs), env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]

    moved = [
        shutil.copytree(tmp_path / kind / "model", tmp_path / "moved" / kind) for kind in encoders
    ]
    answers = dict(
        zip(encoders, predict_without_torch(zip(moved, rows.values(), strict=True)), strict=True)
    )
    for kind in encoders:
        assert_same_answers(kind, answers[kind], tmp_path / kind / "predictions.jsonl")
        stored = json.loads((tmp_path / kind / "result.json").read_text())
        result = runner.Result.load(tmp_path / kind)
        assert stored.items() <= json.loads(result.model_dump_json()).items()
        assert result.facts.task == stored["environment"]["task"]
        parameters = sum(map(torch.numel, runner.load(tmp_path / kind).parameters()))
        assert parameters == stored["metrics"]["parameters"]
    assert json.loads((tmp_path / "vit/torch/structure.json").read_text())["format"] == 2

    served = mlflow.pyfunc.load_model(str(tmp_path / "classifier/logged")).predict(
        rows["classifier"]
    )
    assert [one["label"] for one in served] == [one["prediction"] for one in answers["classifier"]]
    served = mlflow.pyfunc.load_model(str(tmp_path / "embedder/logged")).predict(rows["embedder"])
    assert served[0]["embedding"] == pytest.approx(answers["embedder"][0]["prediction"], abs=1e-5)


def test_the_first_releases_jobs_sweeps_references_models_and_stores_open(
    release, classifier_folder, reviews_folder, run_job, command, tmp_path
):
    arguments = (
        *("-m", "model=custom", f"model.id={classifier_folder}", f"data.path={reviews_folder}"),
        *("algorithm=refit_pruning", "algorithm.target_sparsity=0.3,0.5", "benchmark.seconds=0"),
        *("tracking.log_model=true", "gate.reference=expected.yaml", "gate.write_reference=true"),
        *("runtime.precision=f32", "data.label_map={negative:NEGATIVE,positive:POSITIVE}"),
    )
    site = install(release(FIRST), tmp_path / "site")
    with start(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}) as process:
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

    assert command(sweep, main=report_command.main)[0] == 0
    rows = list(csv.DictReader((sweep / "report.csv").read_text("utf-8-sig").splitlines()))
    assert float(rows[1]["quality"]) == stored["metrics"]["accuracy"]

    # Its model is no better than chance, with which no reference is written any more.
    old_reference = shutil.copy(tmp_path / "expected.yaml", tmp_path / "old.yaml")
    printed = command(*arguments, main=lambda: cli.main())[1]  # without the usual overrides
    assert f"Resuming the sweep in {sweep}" in printed
    first, second = results(tmp_path)[:2]
    assert second["metrics"]["sparsity"] == pytest.approx(0.5, abs=0.01)
    assert reference.misses(old_reference, first["metrics"]) == []
    assert reference.misses(old_reference, second["metrics"]) != []
    parent = json.loads((sweep / "sweep.json").read_text())["mlflow_run_id"]
    runs = [client.get_run(job["mlflow_run_id"]) for job in (stored, first, second)]
    assert {run.data.tags["mlflow.parentRunId"] for run in runs} == {parent}
