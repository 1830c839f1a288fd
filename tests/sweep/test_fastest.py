import json
import os
import shlex
import shutil
import signal
import time

import mlflow
import pytest
import tiny
from processes import results

import runner
from runner import Result
from runner.execution import supervisor
from runner.planning.plan import make_plan
from runner.records.sweep import Sweep
from runner.stages.benchmark import Benchmark
from runner.sweep.search import descent, finals
from runner.sweep.search.plan import plan_search


def test_the_levers_suit_the_model(configure, family_job, lm_job):
    def levers(*overrides):
        plan, _ = plan_search(configure("model=custom", *overrides))
        return [(route.student, route.prunes, route.merges) for route in plan.routes]

    assert levers(*family_job("bert")) == levers(*family_job("swin")) == [(False, True, False)]
    assert levers(*family_job("vit")) == [(False, True, True)]
    assert levers(*family_job("vit"), "search.objective=size") == [(False, True, False)]
    assert levers(*family_job("resnet")) == []
    plan, gate = plan_search(configure("model=custom", *lm_job("llama")))
    assert (plan.presets[0], gate) == ("int8_weights", ["gate.min_similarity=0.85"])


def test_a_classifier_with_thousands_of_rows_gets_a_cascade(configure, tiny_overrides, tmp_path):
    def has_cascade(*overrides):
        return plan_search(configure(*tiny_overrides, *overrides))[0].cascades

    tiny.write_csv(tiny.write_splits(tmp_path) / "train.csv", tiny.reviews(3000, seed=1))
    many = f"data.path={tmp_path}"
    assert has_cascade(many)
    assert not has_cascade()
    for obstacle in ("search.objective=size", "benchmark.sequence_length=16", "backend=onnx"):
        assert not has_cascade(many, obstacle)


@pytest.fixture(scope="module")
def finalists(run_job, configure, tiny_overrides, tmp_path_factory):
    """Job 0 is the baseline, 1 a ruined model and 2 a sound one. Each has passed the gate."""
    data, sweep = tiny.write_splits(tmp_path_factory.mktemp("data")), tmp_path_factory.mktemp("all")
    tiny.write_csv(data / "test.csv", [*tiny.reviews(60, seed=3), *tiny.reviews(30, seed=2)])
    ruined = ("algorithm=movement_sparsity", "train.learning_rate=1.0")
    for name, own in enumerate((["algorithm=none"], ruined, ["algorithm=quantization"])):
        folder = run_job(f"data.path={data}", *own, may_fail=True).folder
        folder = folder.rename(sweep / str(name))
        config = configure(*tiny_overrides, f"data.path={data}", "gate.max_accuracy_drop=0.05")
        (folder / "config.yaml").write_text(config.model_dump_json())
        metrics = dict.fromkeys(["accuracy_drop", "accuracy_drop_low", "accuracy_drop_high"], 0)
        metrics |= {"speedup": 2, "size_mb": (8, 4, 2)[name], "baseline_size_mb": 8}
        Result(status="finished", overrides=list(own), metrics=metrics, folder=folder).save()
    return sweep, config


@pytest.fixture
def hold_finals(finalists, tmp_path, monkeypatch):
    sweep, config = finalists
    shutil.copytree(sweep, tmp_path, dirs_exist_ok=True)

    def hold(latencies, objective="auto"):
        search = config.search.model_copy(update={"objective": objective})
        own = config.model_copy(update={"search": search})
        (tmp_path / "0/config.yaml").write_text(own.model_dump_json())
        monkeypatch.setattr(Benchmark, "time", lambda *arguments: (dict(latencies), {}))
        finals.choose_winner(sweep := Sweep(jobs=list("012"), folder=tmp_path))
        return sweep, " ".join(sweep.verdict)

    return hold


def test_the_test_rows_confirm_one_model_and_choose_none(hold_finals):
    sweep, verdict = hold_finals({"0": 10, "1": 5, "2": 2})
    assert sweep.winner == "2"
    assert "It is confirmed by a drop of" in verdict
    assert sweep.finals["2"]["test_eval_samples"] == 60  # without the copies of validation rows

    sweep, verdict = hold_finals({"0": 10, "1": 2, "2": 5})
    assert sweep.winner == "0"
    assert "is ruled out by" in verdict
    assert "is confirmed" not in verdict
    assert "test_accuracy" not in sweep.finals["2"]


def test_a_winner_must_beat_the_faster_of_the_baselines_timings(hold_finals):
    sweep, verdict = hold_finals({"0": 16, "f32": 10, "1": 12, "2": 5})
    assert (sweep.winner, sweep.finals["2"]["speedup"]) == ("2", 2)
    assert "2.00x as fast as the baseline" in verdict
    assert hold_finals({"0": 16, "f32": 10, "1": 12, "2": 11})[0].winner == "0"


def test_a_search_can_go_by_size_or_by_throughput(hold_finals, monkeypatch):
    slower = {"0": 10, "1": 11, "2": 12}
    sweep, verdict = hold_finals(slower, "size")
    assert (sweep.winner, "25% of the baseline's bytes" in verdict) == ("2", True)
    monkeypatch.setattr(Benchmark, "throughputs", lambda *_: {"0": 5, "f32": 10, "1": 9, "2": 30})
    sweep, verdict = hold_finals(slower, "throughput")
    assert (sweep.winner, "3.00x as fast as the baseline" in verdict) == ("2", True)


def test_finalists_from_other_hosts_keep_their_own_timings(hold_finals, tmp_path):
    for name, speedup in zip("012", (1, 1.5, 4), strict=True):
        result = Result.load(tmp_path / name)
        result.facts.host = "a compute node"
        timings = {"baseline_latency_ms": 8, "latency_ms": 8 / speedup}
        result.metrics |= timings | dict.fromkeys(["speedup", "speedup_vs_f32"], speedup)
        result.save()
    sweep, verdict = hold_finals({"0": 1, "1": 9, "2": 9})  # as the login node would time them
    assert (sweep.winner, sweep.finals["2"]["speedup"]) == ("2", 4)
    assert "ran on other hosts" in verdict


def test_a_search_for_throughput_prunes_for_batches(configure, family_job):
    config = configure("model=custom", *family_job("bert"), "search.objective=throughput")
    assert "benchmark.batch_size=32" in plan_search(config)[1]


@pytest.mark.slow
def test_a_search_with_no_time_left_delivers_the_baseline(launch, configure, tmp_path):
    process = launch("experiment=fastest", "search.minutes=0.001")
    printed = process.communicate(timeout=900)[0]
    assert process.returncode == 0, printed
    assert [job["status"] for job in results(tmp_path)] == ["finished"]
    assert "ran out of time" in printed
    (file,) = tmp_path.glob("outputs/sweeps/*/sweep.json")
    assert json.loads(file.read_text())["winner"] == "0"
    assert "The baseline wins" in printed
    assert f"Winner:  {file.parent / '0/model'}" in printed
    command = shlex.split(
        printed.partition("To make it again: python -m runner")[2].splitlines()[0]
    )
    plan = make_plan(configure(*command))
    assert (plan.algorithms, plan.config.search.enabled) == ({}, False)
    assert plan.config.gate.max_quality_drop == 0.01


@pytest.mark.slow
def test_ctrl_c_delivers_the_best_model_so_far(launch, tmp_path):
    process = launch("experiment=fastest", "search.objective=size", "gate.max_quality_drop=0.1")
    # Plain int8 of so tiny a model is not 5% smaller, so it could not win.
    while not any(tmp_path.glob("outputs/sweeps/*/points/3/job.log")):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGINT)
    printed = process.communicate(timeout=900)[0]
    (file,) = tmp_path.glob("outputs/sweeps/*/sweep.json")
    sweep = json.loads(file.read_text())
    assert (process.returncode, sweep["status"], sweep["winner"]) == (130, "interrupted", "2")
    assert f"Winner:  {file.parent / '2/model'}" in printed
    assert "The same command resumes it" in printed

    process = launch("experiment=fastest", "search.objective=size", "gate.max_quality_drop=0.1")
    printed = process.communicate(timeout=900)[0]
    assert process.returncode == 0, printed
    assert printed.count("Done already") >= 4  # two jobs and two points
    assert json.loads(file.read_text())["points"][:3] == ["points/1", "points/2", "points/3"]


@pytest.mark.slow
def test_a_search_takes_another_launcher_and_the_users_own_files(launch, tmp_path):
    (tmp_path / "mine/data").mkdir(parents=True)
    (tmp_path / "mine/data/short.yaml").write_text("max_length: 19\n")
    own = (f"--config-dir={tmp_path / 'mine'}", "data=short", "hydra/launcher=parallel")
    process = launch("experiment=fastest", "gate.max_quality_drop=0.1", "search.minutes=0.6", *own)
    printed = process.communicate(timeout=900)[0]
    assert process.returncode == 0, printed
    (config,) = tmp_path.glob("outputs/sweeps/*/points/1/config.yaml")
    assert "max_length: 19" in config.read_text()


@pytest.mark.slow
def test_a_search_runs_from_python(tiny_overrides, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    overrides = [*tiny_overrides, "search.minutes=0.001"]
    found = runner.search(overrides)
    assert f"Winner:  {found.winning_result.model_folder}" in capsys.readouterr().out
    assert "<td>winner</td>" in found._repr_html_()
    assert runner.search(overrides).folder == found.folder


def test_a_search_from_python_raises_the_commands_refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(runner.UserError, match=r"^experiment=fastest chooses the algorithms"):
        runner.search(["model=bert", "algorithm=quantization"])


def test_a_search_is_not_run_as_one_job():
    with pytest.raises(runner.UserError, match="This is a sweep"):
        runner.run(["experiment=fastest"])


@pytest.mark.usefixtures("outside_plugin")
def test_a_search_runs_its_tasks_presets_and_confirms_a_compressed_winner(
    command, shallow_encoder, tmp_path
):
    """The task is the multi-label one, but int8 always counts as three times as fast."""
    data = tiny.write_topics(tmp_path / "data")
    tiny.write_csv(data / "test.csv", tiny.topics(80, seed=3), ("text", "labels"))
    code, printed = command(
        *("experiment=fastest", shallow_encoder, "model.task=steadily_timed", f"data.path={data}"),
        *("gate.max_quality_drop=0.1", "evaluation.metric=macro_f1", "train.epochs=2"),
    )
    assert code == 0, printed
    (file,) = tmp_path.glob("outputs/sweeps/*/sweep.json")
    sweep = json.loads(file.read_text())
    jobs = [json.loads((file.parent / job / "result.json").read_text()) for job in sweep["jobs"]]
    winner = jobs[int(sweep["winner"])]
    assert winner["metrics"]["num_int8"] > 0
    assert winner["metrics"]["quality_drop"] <= 0.1
    assert winner["quality_metric"] == {"name": "macro_f1", "greater_is_better": True}
    assert [job["status"] for job in jobs] == ["finished", "finished"]
    (point,) = Sweep.load(file.parent).point_results()  # no faster, so it is not delivered
    assert point.metrics["sparsity"] == pytest.approx(0.6, abs=0.01)
    assert "3.00x as fast as the baseline" in printed
    assert "It is confirmed by a drop of" in printed
    assert sweep["finals"][sweep["winner"]]["test_eval_samples"] == 80
    page = file.with_name("report.html").read_text()
    assert page.count("Macro F1") == 3  # the table's column, and the axes of both plots


def test_a_descent_delivers_one_point_and_records_them_all(command, tmp_path, monkeypatch):
    monkeypatch.setattr(descent, "STRIDE", 6)
    monkeypatch.setattr(descent, "LONG_STRIDE", 6)
    monkeypatch.setattr(descent, "MOST_SPARSITY", 0.8)
    search = ("experiment=fastest", "search.objective=size", "gate.max_quality_drop=0.3")
    follow, killed = supervisor._follow, []

    def kill_plain_int8_once(worker, events, result, *others):
        if "algorithm=quantization" in result.overrides and not killed:
            killed.append(worker.kill())
        return follow(worker, events, result, *others)

    monkeypatch.setattr(supervisor, "_follow", kill_plain_int8_once)
    code, printed = command(*search, "cache.enabled=false", "finetune.epochs=4")
    assert code == 0, printed
    (file,) = tmp_path.glob("outputs/sweeps/*/sweep.json")
    sweep = Sweep.load(file.parent)
    first, second = points = sweep.point_results()
    assert not any("quality" in point.metrics for point in points)
    assert f"train.start_from='{first.folder}'" in second.overrides
    assert (sweep.jobs, sweep.winner) == (["0", "1", "2"], "2")
    _, int8, winner = sweep.results()
    assert ("tries it once more" in printed, int8.status) == (True, "finished")
    assert "train" in winner.reused
    assert winner.files["model/openvino_model.bin"] == second.files["model/openvino_model.bin"]
    assert winner.metrics["quality_drop"] <= 0.3
    assert "a descent that prunes and distils" in printed
    assert not (sweep.folder / ".search-cache").exists()
    assert sweep.winning_result == winner
    assert "<td>winner</td>" in sweep._repr_html_()
    page = file.with_name("report.html").read_text()
    assert page.count(">p2<") == 3  # in the table, and in both plots
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path / 'outputs/mlflow.db'}")
    run = client.get_run(second.mlflow_run_id)
    assert run.data.tags["mlflow.parentRunId"] == sweep.mlflow_run_id
    assert run.data.metrics["tuning_quality_drop"] == second.metrics["tuning_quality_drop"]

    again = shlex.split(sweep.verdict[-1].partition("python -m runner")[2])
    assert command(*again, "hydra.run.dir=again")[0] == 0
    assert Result.load(tmp_path / "again").metrics["quality"] == winner.metrics["quality"]
