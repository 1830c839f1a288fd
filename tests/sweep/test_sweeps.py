"""Real launchers, processes, signals and stores."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest
import tiny
import yaml
from processes import results, store, worker_of

from runner.runtime.openvino import read_ir
from runner.sweep import fingerprint as fingerprints
from runner.sweep.fingerprint import fingerprint


@pytest.fixture
def quick(classifier_folder):
    return (f"model.id={classifier_folder}", "algorithm=none", "data.max_eval=8")


def the_sweep(folder):
    (file,) = folder.glob("outputs/sweeps/*/sweep.json")
    return json.loads(file.read_text()), file.parent


def runs(folder):
    client = store(folder)
    found = client.search_runs([client.get_experiment_by_name("runner").experiment_id])
    (parent,) = (run for run in found if "mlflow.parentRunId" not in run.data.tags)
    children = [run for run in found if run is not parent]
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    return parent, sorted(children, key=lambda run: run.data.tags["job_number"])


def finish(process):
    printed = process.communicate(timeout=900)[0]
    assert "Traceback" not in printed, printed[printed.find("Traceback") - 300 :][:3000]
    return process.returncode, printed


def test_an_interrupted_sweep_resumes_and_lists_every_job_once(launch, command, quick, tmp_path):
    grid = ("-m", *quick, "seed=0,1", "runtime.engine=openvino,onnxruntime,nonsense")
    process = launch(*grid, "hydra.job.chdir=true")
    while not any(
        "baseline" in log.read_text() for log in tmp_path.glob("outputs/sweeps/*/3/job.log")
    ):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)
    worker = worker_of(process)
    os.killpg(process.pid, signal.SIGINT)
    code, printed = finish(process)
    before = results(tmp_path)
    assert [job["status"] for job in before] == ["finished", "skipped", "failed", "interrupted"]
    assert (code, worker.is_running()) == (130, False)
    parent, children = runs(tmp_path)
    assert "RUNNING" not in {run.info.status for run in (parent, *children)}

    code, printed = command(*grid, "hydra.job.chdir=true")
    sweep, folder = the_sweep(tmp_path)
    # If the signal came after the export, that model is kept in `earlier`.
    after = [json.loads(file.read_text()) for file in sorted(folder.glob("*/result.json"))]
    statuses = ["finished", "skipped", "failed"] * 2
    assert (code, [job["status"] for job in after]) == (1, statuses)
    assert after[0] == before[0]
    assert (sweep["format"], sweep["jobs"], sweep["winner"]) == (1, list("012345"), None)
    assert printed.index("runtime.engine=nonsense is unknown") < printed.index("Job 3:")
    with (folder / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        # Each seed samples other rows, and so has a baseline of its own.
        assert [row["status"] for row in csv.DictReader(file)] == ["", "", *statuses]
    parent, children = runs(tmp_path)
    assert [run.data.tags["status"] for run in children] == statuses
    assert "Say backend=onnx" in children[1].data.tags["error"]
    assert children[3].info.run_name == "seed=1 runtime.engine=openvino"
    assert parent.data.params["seed"] == "0,1"
    assert parent.data.params["calibration.batch_size"] == "1"
    attached = {file.path for file in store(tmp_path).list_artifacts(parent.info.run_id)}
    assert attached == {"sweep.json", "report.html", "report.csv"}


def test_a_finished_sweep_is_not_redone_until_its_data_changes(command, quick, tmp_path):
    tiny.write_splits(data := tmp_path / "data")
    sweep = ("-m", *quick, f"data.path={data}", "benchmark.batch_size=1,2")
    assert command(*sweep)[0] == 0
    before = results(tmp_path)
    assert (command(*sweep)[0], results(tmp_path)) == (0, before)
    assert len(runs(tmp_path)[1]) == 2

    tiny.write_splits(data, validation=tiny.reviews(6, seed=5))
    assert command(*sweep)[0] == 0
    assert results(tmp_path)[:2] == before
    assert [job["metrics"]["eval_samples"] for job in results(tmp_path)] == [8, 8, 6, 6]


def test_a_finished_job_is_stale_once_a_file_or_a_setting_changes(
    configure, classifier_folder, tmp_path
):
    def of(*overrides):
        local = (
            f"model.id={classifier_folder}",
            f"data.path={tmp_path}",
            f"output_dir={tmp_path}/out",
        )
        return fingerprint(configure(*local, *overrides))

    rows = tiny.reviews(10, seed=0)
    tiny.write_csv(tmp_path / "train.csv", rows)
    first = of()
    tiny.write_csv(tmp_path / "out/other.csv", rows)
    assert of("tracking.experiment=other") == first
    assert of("seed=1") != first
    flipped = [(text, "negative" if label == "positive" else "positive") for text, label in rows]
    tiny.write_csv(tmp_path / "train.csv", flipped)
    assert of() != first


def test_a_relative_local_data_id_is_fingerprinted_by_its_content(configure, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = ("model=bert", f"model.id={tmp_path / 'model'}", "data.id=rows")
    tiny.write_csv(tmp_path / "rows/train.csv", [("a", "positive")])
    first = fingerprint(configure(*job))
    tiny.write_csv(tmp_path / "rows/train.csv", [("a", "negative")])
    assert fingerprint(configure(*job)) != first


def test_a_plugins_code_an_adapters_base_and_the_embedders_commit_are_fingerprinted(
    configure, lm_folder, example_plugin, example_site, tmp_path, monkeypatch
):
    base = shutil.copytree(lm_folder("llama"), tmp_path / "base")
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))
    (adapter / "adapter_model.safetensors").touch()
    config = configure("model=custom", f"model.id={adapter}", "similarity.embedder=some/embedder")
    commits = {"some/embedder": "a"}
    monkeypatch.setattr(fingerprints, "_commit", lambda name, *rest: commits[name])
    monkeypatch.setattr(fingerprints, "_of_package", fingerprints._of_package.__wrapped__)
    seen = {fingerprint(config)}
    commits["some/embedder"] = "b"
    seen.add(fingerprint(config))
    (base / "model.safetensors").write_text("other weights")
    seen.add(fingerprint(config))
    (task := example_site / "runner_example/new_task.py").write_text("LOSS = 1")
    seen.add(fingerprint(config))
    task.unlink()
    assert len(seen) == 4


def test_a_damaged_model_is_made_again_and_users_text_stays_text(command, quick, tmp_path):
    names = "model.name='\\${oc.env:HOME}',b"
    labels = "data.label_map={negative:'\x1b[2Jbad',positive:good}"
    sweep = ("-m", *quick, names, labels, "hydra.sweep.dir=outputs/sweeps/a", "finetune.epochs=1")
    code, printed = command(*sweep)
    assert code == 0, printed
    assert "\x1b" not in printed
    folder = the_sweep(tmp_path)[1]
    assert (
        yaml.safe_load((folder / "0/config.yaml").read_text())["model"]["name"] == "${oc.env:HOME}"
    )
    weights, tokenizer = folder / "0/model/openvino_model.bin", folder / "1/model/tokenizer.json"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:100])
    tokenizer.unlink()
    code, printed = command(*sweep)
    assert (code, "Done already" in printed) == (0, False)
    assert (weights.read_bytes(), tokenizer.exists()) == (whole, True)


def test_parallel_jobs_run_at_once_and_one_waits_for_the_others_stage(launch, light_job, tmp_path):
    sweep = ("-m", "hydra/launcher=parallel", "algorithm=none", "benchmark.batch_size=1,2")
    unforked = "device=cuda"  # which these stages ignore. A fork server would import torch
    code, printed = finish(launch(*sweep, unforked, "cache.dir=cache", env=light_job("Shared")))
    assert code == 0, printed
    assert sorted(job["reused"] for job in results(tmp_path)) == [[], ["data"]]
    parent, children = runs(tmp_path)
    assert [run.info.status for run in (parent, *children)] == ["FINISHED"] * 3


@pytest.mark.slow
def test_jobs_under_submitit_share_their_stages(launch, quick, tmp_path):
    process = launch(
        "-m", *quick, "hydra/launcher=submitit_local", "cache.dir=cache", "benchmark.batch_size=1,2"
    )
    code, printed = finish(process)
    assert code == 0, printed
    for stage in ("baseline", "baseline_export", "baseline_logits"):
        assert sorted(stage in job["reused"] for job in results(tmp_path)) == [False, True]
    parent, children = runs(tmp_path)
    assert [run.info.status for run in (parent, *children)] == ["FINISHED"] * 3


@pytest.mark.parametrize(
    ("objective", "direction", "best"),
    [
        ("accuracy", "maximize", "best_params"),
        pytest.param(
            "[accuracy,size_mb]", "[maximize,minimize]", "solutions", marks=pytest.mark.slow
        ),
    ],
)
def test_an_optuna_study_survives_a_failed_trial(
    command, quick, tmp_path, objective, direction, best
):
    # Seed 0 asks for the second value, which is invalid, and then for the first.
    study = ("hydra/sweeper=search", "hydra.sweeper.n_trials=2")
    goals = (f"objective={objective}", f"hydra.sweeper.direction={direction}")
    code, printed = command("-m", *quick, *study, *goals, "benchmark.batch_size=1,0")
    assert [job["status"] for job in results(tmp_path)] == ["failed", "finished"], printed
    assert code == 1
    found = yaml.safe_load((the_sweep(tmp_path)[1] / "optimization_results.yaml").read_text())
    assert "'benchmark.batch_size': 1" in str(found[best])


@pytest.mark.slow
def test_twenty_jobs_keep_memory_flat_and_their_order_changes_no_figure(
    launch, quick, classifier_folder, tmp_path
):
    big = tiny.save(tiny.classifier(intermediate_size=300_000), tmp_path / "big")
    models = [classifier_folder, big, *[classifier_folder] * 18]
    process = launch(
        "-m", *quick, f"model.id={','.join(map(str, models))}", "benchmark.enabled=false"
    )
    supervisor = {}
    for line in process.stdout:
        if started := re.match(r"Job (\d+):", line):
            supervisor[int(started[1])] = psutil.Process(process.pid).memory_info().rss
    assert process.wait() == 0
    assert supervisor[19] < 1.1 * supervisor[2]
    first, large, *later = (job["metrics"] for job in results(tmp_path))
    peak = "peak_rss_mb/evaluate"
    assert large[peak] > first[peak] + 200
    for metrics in later:
        assert metrics[peak] < 1.1 * first[peak]
        assert all(metrics[name] == first[name] for name in ("accuracy", "eval_loss", "size_mb"))


@pytest.mark.slow
def test_the_ready_study_samples_an_interval(launch, quick, tmp_path):
    study = ("hydra/sweeper=search", "hydra.sweeper.n_trials=1", "objective=latency_ms")
    code, printed = finish(launch("-m", *quick, *study, "data.eval_fraction=interval(0.3,0.4)"))
    assert code == 0, printed
    found = yaml.safe_load((the_sweep(tmp_path)[1] / "optimization_results.yaml").read_text())
    assert 0.3 < found["best_params"]["data.eval_fraction"] < 0.4
    assert found["best_value"] == results(tmp_path)[0]["metrics"]["latency_ms"]


def wait_for(process, folder, pattern):
    while not list(folder.glob(pattern)):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.005)


@pytest.mark.slow
def test_a_sweep_outlives_a_worker_killed_in_calibration_and_resumes_after_its_own_kill(
    launch, quick, tmp_path
):
    calibrates = ("algorithm=quantization", "cache.dir=cache", "benchmark.enabled=false")
    command = ("-m", *quick, *calibrates, "model.name=a,b")
    process = launch(*command)
    wait_for(process, tmp_path, "cache/compress-*.partial")
    worker_of(process).kill()
    wait_for(process, tmp_path, "outputs/sweeps/*/1/data")
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    (killed,) = results(tmp_path)
    assert (killed["status"], "SIGKILL during compress" in killed["error"]) == ("killed", True)
    assert [run.info.status for run in runs(tmp_path)[1]] == ["KILLED", "RUNNING"]

    code, printed = finish(launch(*command))
    assert code == 0, printed
    assert ["compress" in job["reused"] for job in results(tmp_path)] == [False, True]
    parent, children = runs(tmp_path)
    assert [run.info.status for run in (parent, *children)] == ["FINISHED"] * 3


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "outputs").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", disk]).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_disk_costs_one_job_and_leaves_the_others_and_the_store_whole(
    small_disk, launch, quick, classifier_folder, tmp_path
):
    big = tiny.save(tiny.classifier(intermediate_size=30_000), tmp_path / "big")
    models = f"model.id={classifier_folder},{big}"
    code, _ = finish(
        launch("-m", *quick, models, "cache.dir=outputs/cache", "benchmark.enabled=false")
    )
    earlier, full = results(tmp_path)
    assert (code, earlier["status"], full["status"]) == (1, "finished", "failed")
    assert "the disk is full" in full["error"]
    assert [run.info.status for run in runs(tmp_path)[1]] == ["FINISHED", "FAILED"]
    assert read_ir(the_sweep(tmp_path)[1] / "0/model").inputs
