"""Real processes, real signals and a real store."""

import csv
import os
import shlex
import signal
import time

import psutil
import pytest
import tiny_search
import yaml
from processes import killing_the_worker, results, start, store, worker_of

import runner


def has_logged(text, folder):
    return any(text in log.read_text() for log in folder.glob("outputs/[rs]*/**/job.log"))


def waiting_worker(process, folder):
    deadline = time.monotonic() + 300
    while not has_logged("Waiting for a signal", folder):
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return worker_of(process)


def test_the_command_records_a_run_and_says_where_it_is(launch, reviews_folder, tmp_path):
    (tmp_path / "my data").symlink_to(reviews_folder)
    (tmp_path / "datasets.py").write_text("raise SystemExit('shadowed')")
    process = launch(
        "algorithm=[movement_sparsity,distillation,quantization]",
        "data.path=my data",
        "hydra.job.chdir=true",
        *("finetune.epochs=4", "train.epochs=1"),
        "model.name=" + "x" * 20,
        "data.label_map={negative:bad,positive:good,unused:" + "y" * 7000 + "}",
        has_store=False,
    )
    printed = process.communicate(timeout=600)[0]
    assert process.returncode == 0, printed
    (folder,) = tmp_path.glob("outputs/runs/*")
    assert {path.name for path in folder.iterdir()} - {"changed_rows.csv"} == {
        *("baseline", "classes.csv", "report.html", "timed_inputs.npz", "trained_rows.npz"),
        "model",
        "torch",
        "config.yaml",
        "job.log",
        "memory.csv",
        "result.json",
    }
    assert f"Model:    {folder / 'model'}" in printed
    assert shlex.split(printed.splitlines()[-1])[-4:] == [
        "mlflow",
        "ui",
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/outputs/mlflow.db",
    ]
    assert "demo" not in printed
    assert "Statistics collection" in (folder / "job.log").read_text()  # NNCF's chatter
    assert not any(chatter in printed for chatter in ("Statistics", "TracerWarning", "INFO"))

    (result,), client = results(tmp_path), store(tmp_path)
    assert (result["format"], result["status"], result["error"]) == (1, "finished", None)
    run = client.get_run(result["mlflow_run_id"])
    assert run.info.status == "FINISHED"
    assert run.data.tags["algorithm"] == "movement_sparsity+distillation+quantization"
    assert (run.data.tags["model"], run.data.tags["backend"]) == ("x" * 20, "openvino")
    assert "movement_sparsity" in run.info.run_name
    assert run.data.params["algorithm.distillation.temperature"] == "2.0"
    assert result["metrics"].items() <= run.data.metrics.items()
    for name in ("loss", "task_loss", "distillation_loss", "compression_loss"):
        steps = [point.step for point in client.get_metric_history(run.info.run_id, name)]
        assert sorted(steps) == list(range(result["metrics"]["train/steps"]))
    artifacts = {artifact.path for artifact in client.list_artifacts(run.info.run_id)}
    files = {path.name for path in folder.iterdir() if path.is_file()}
    assert artifacts == files - {"timed_inputs.npz", "trained_rows.npz"}
    memory = list(csv.DictReader((folder / "memory.csv").read_text().splitlines()))
    assert {"start-up", "train"} <= {row["stage"] for row in memory}
    in_training = max(float(row["rss_mb"]) for row in memory if row["stage"] == "train")
    assert in_training == pytest.approx(result["metrics"]["peak_rss_mb/train"], rel=0.2)
    assert "y" * 7000 in (folder / "config.yaml").read_text()


@pytest.mark.usefixtures("warm_workers")
def test_run_returns_the_result_of_the_demo(classifier_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    job = ["model=custom", f"model.id={classifier_folder}", "algorithm=none", "benchmark.seconds=0"]
    result = runner.run(job)
    assert results(tmp_path) == [result.model_dump()]
    assert (result.overrides, result.metrics["eval_samples"]) == (job, 200)
    assert (result.folder / "model/openvino_model.xml").exists()
    assert "This was a demo" in capsys.readouterr().out


@pytest.mark.usefixtures("warm_workers")
def test_run_raises_on_a_missed_gate_and_keeps_the_figures(tiny_overrides, tmp_path):
    wrecked = ["algorithm=movement_sparsity", "train.learning_rate=1.0", f"output_dir={tmp_path}"]
    with pytest.raises(runner.JobError, match="Accuracy dropped") as raised:
        runner.run([*tiny_overrides, *wrecked, "gate.max_accuracy_drop=0.01"])
    result = raised.value.result
    assert result.status == "gate_failed"
    assert result.metrics["accuracy_drop"] > 0.3
    assert any("Do not ship it" in warning for warning in result.warnings)


def test_a_distillation_that_the_job_added_is_recorded(command, tmp_path):
    model = tiny_search.save_embedder(tmp_path / "embedder")
    data = tiny_search.write_beir(tmp_path / "data", *tiny_search.collection(40, 20))
    job = (f"model.id={model}", f"data.path={data}", "algorithm=movement_sparsity")
    code, printed = command(*job, "algorithm.target_sparsity=0.2", "benchmark.enabled=false")
    assert code == 0, printed
    (folder,), (result,) = tmp_path.glob("outputs/runs/*"), results(tmp_path)
    assert "distillation" in yaml.safe_load((folder / "config.yaml").read_text())["algorithm"]
    assert r"movement_sparsity, distillation" in (folder / "model/README.md").read_text()
    run = store(tmp_path).get_run(result["mlflow_run_id"]).data
    assert run.tags["algorithm"] == run.params["algorithm"] == "movement_sparsity+distillation"
    assert "algorithm.distillation.temperature" in run.params


def test_a_killed_or_invalid_job_costs_a_sweep_only_that_job(command, tmp_path):
    with killing_the_worker(lambda: has_logged("'sparsity'", tmp_path)):
        code, printed = command(
            "-m", "algorithm=movement_sparsity", "train.epochs=5000,0,1", "benchmark.enabled=false"
        )
    killed, invalid, finished = results(tmp_path)
    assert [job["status"] for job in results(tmp_path)] == ["killed", "failed", "finished"]
    assert "SIGKILL during train" in killed["error"]
    assert invalid["error"] in printed
    assert "train" not in finished["reused"]
    assert store(tmp_path).get_run(killed["mlflow_run_id"]).info.status == "KILLED"
    assert code == 1
    assert "Traceback" not in printed


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_worker_and_the_run(launch, light_job, tmp_path, how):
    process = launch(env=light_job("Endless"))
    worker = waiting_worker(process, tmp_path)
    while not store(tmp_path).search_runs(
        [one.experiment_id for one in store(tmp_path).search_experiments()]
    ):
        time.sleep(0.05)  # the run is made while the worker starts
    (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
    printed = process.communicate(timeout=600)[0]
    (result,) = results(tmp_path)
    assert (result["status"], process.returncode) == ("interrupted", 130)
    assert store(tmp_path).get_run(result["mlflow_run_id"]).info.status == "KILLED"
    assert not worker.is_running()
    assert "Traceback" not in printed


def test_the_worker_does_not_outlive_a_killed_supervisor(launch, light_job, tmp_path):
    process = launch(env=light_job("Endless"))
    worker = waiting_worker(process, tmp_path)
    process.kill()
    deadline = time.monotonic() + 30
    while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_refusal_is_the_commands_only_output(tmp_path):
    process = start("train.epochs=0", cwd=tmp_path)
    (line,) = process.communicate()[0].splitlines()
    assert (process.returncode, line.startswith("Error: train.epochs")) == (1, True)
