import json
import os
import shlex
import shutil
import signal
import time

import pytest
import tiny
from processes import results

import runner
from runner import Result
from runner.core import hardware
from runner.planning.plan import make_plan
from runner.records.sweep import Sweep
from runner.stages.benchmark import Benchmark
from runner.sweep import finals, search


def searched(recipes, passes, folder):
    """Plays a search in which `passes` decides each gate. Returns the recipes that it ran."""
    done = []
    for recipe in recipes:
        overrides = [f"algorithm={recipe}"]
        status = "finished" if recipe == "none" or passes(recipe) else "gate_failed"
        if search.reason_to_skip(overrides, done, seconds_left=99):
            status = "skipped"
        done.append(Result(status=status, overrides=overrides, folder=folder))
    return [name for name, result in zip(recipes, done, strict=True) if result.status != "skipped"]


@pytest.mark.parametrize("tolerated", [0.3, 0.5, 0.65, 0.78, 0.9])
def test_a_search_runs_the_deepest_cut_that_the_model_bears_and_not_all_of_them(
    configure, family_job, monkeypatch, tmp_path, tolerated
):
    """Here a model passes the gate for as long as it is pruned no further than `tolerated`."""
    monkeypatch.setattr(hardware, "cpu_is_x86_without_vnni", lambda: False)
    recipes = search.recipes_for(configure("model=custom", *family_job("bert")))[0]

    def sparsity(recipe):
        chosen = configure(f"algorithm={recipe}").algorithm
        own = chosen.get("movement_sparsity") or chosen.get("refit_pruning") or {}
        return own.get("min_sparsity") or own.get("max_sparsity") or own.get("target_sparsity", 0)

    ran = searched(recipes, lambda recipe: sparsity(recipe) <= tolerated, tmp_path)
    within_reach = [one for one in map(sparsity, recipes) if one <= tolerated]
    assert max(one for one in map(sparsity, ran) if one <= tolerated) == max(within_reach)
    assert len(ran) <= len(recipes) - 2


def test_a_language_model_gets_a_slower_recipe_only_if_the_quicker_ones_miss(
    configure, lm_job, tmp_path
):
    recipes = search.recipes_for(configure("model=custom", *lm_job("llama")))[0]
    assert searched(recipes, lambda recipe: True, tmp_path) == [
        "none",
        "int8_weights",
        "int4_weights",
    ]
    assert searched(recipes, lambda recipe: recipe != "int4_weights", tmp_path)[-1] == "int4_awq"
    assert searched(recipes, lambda recipe: False, tmp_path) == recipes


def test_nothing_follows_a_failed_baseline_or_starts_without_the_time_to_end(tmp_path):
    def job(recipe, status):
        overrides, metrics = [f"algorithm={recipe}"], {"time/train": 50}
        return Result(status=status, overrides=overrides, metrics=metrics, folder=tmp_path)

    deeper, earlier = ["algorithm=prune75_int8"], [job("prune60_int8", "finished")]
    assert search.reason_to_skip(deeper, earlier, seconds_left=60) is None
    assert "too little time" in search.reason_to_skip(deeper, earlier, seconds_left=40)
    assert "baseline failed" in search.reason_to_skip(deeper, [job("none", "failed")], 60)
    assert search.reason_to_skip(["algorithm=none"], [], seconds_left=-1) is None


@pytest.mark.parametrize(
    ("drop", "highest", "is_tried"),
    [(0.002, 0.009, True), (0.002, 0.011, False), (0.006, 0.007, False)],
)
def test_a_faster_recipe_follows_only_a_sure_pass(configure, tmp_path, drop, highest, is_tried):
    (tmp_path / "config.yaml").write_text(configure("gate.max_quality_drop=0.01").model_dump_json())
    metrics = {"quality_drop": drop, "quality_drop_high": highest}
    milder = Result(
        status="finished", overrides=["algorithm=distil_2x_int8"], metrics=metrics, folder=tmp_path
    )
    assert (search.reason_to_skip(["algorithm=distil_3x_int8"], [milder], 99) is None) == is_tried


@pytest.mark.parametrize(("speedup", "tried"), [(1.05, "refit_float"), (1.6, "refit_int8")])
def test_without_vnni_plain_int8s_speed_decides_between_float_and_int8(
    configure, family_job, monkeypatch, tmp_path, speedup, tried
):
    monkeypatch.setattr(hardware, "cpu_is_x86_without_vnni", lambda: True)
    recipes = search.recipes_for(configure(*family_job("bert")))[0]
    done, statuses = [], {}
    for recipe in recipes:
        configured = configure(f"algorithm={recipe}").algorithm
        assert ("quantization" in configured) == recipe.startswith("quant") + recipe.endswith("8")
        skip = search.reason_to_skip(overrides := [f"algorithm={recipe}"], done, 99)
        statuses[recipe] = status = "skipped" if skip else "finished"
        metrics = {"speedup_vs_fastest": speedup}
        done.append(Result(status=status, overrides=overrides, metrics=metrics, folder=tmp_path))
    assert [one for one in ("refit_float", "refit_int8") if statuses[one] == "finished"] == [tried]
    by_size = search.recipes_for(configure(*family_job("bert"), "search.objective=size"))[0]
    assert "refit_float" not in by_size


def test_the_recipes_suit_the_model(configure, family_job, lm_job):
    def recipes(*overrides):
        return search.recipes_for(configure("model=custom", *overrides))

    assert "prune60_int8" in recipes(*family_job("bert"))[0]
    assert "merge_int8" in recipes(*family_job("vit"))[0]
    assert "merge_int8" not in recipes(*family_job("swin"))[0]
    assert recipes(*family_job("resnet"), "gate.max_accuracy_drop=0") == (
        ["none", "quantization", "quantization_within_gate"],
        [],
    )
    assert recipes(*lm_job("llama"))[1] == ["gate.min_similarity=0.85"]


def test_a_classifier_with_thousands_of_rows_gets_a_cascade(configure, tiny_overrides, tmp_path):
    def has_cascade(*overrides):
        return "cascade_int8" in search.recipes_for(configure(*tiny_overrides, *overrides))[0]

    tiny.write_csv(tiny.write_splits(tmp_path) / "train.csv", tiny.reviews(3000, seed=1))
    many = f"data.path={tmp_path}"
    assert has_cascade(many)
    assert not has_cascade()
    for obstacle in ("search.objective=size", "benchmark.sequence_length=16", "backend=onnx"):
        assert not has_cascade(many, obstacle)


@pytest.mark.parametrize(
    ("status", "speedup", "is_tried"),
    [("finished", 9, False), ("finished", 7, True), ("gate_failed", 9, True)],
)
def test_pruning_is_skipped_once_a_cascade_is_beyond_its_reach(tmp_path, status, speedup, is_tried):
    jobs = (("quantization", "finished", 2), ("cascade_int8", status, speedup))
    done = [
        Result(status=own, overrides=[f"algorithm={name}"], metrics={"speedup": x}, folder=tmp_path)
        for name, own, x in jobs
    ]
    assert (search.reason_to_skip(["algorithm=student_int8"], done, 99) is None) == is_tried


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


def test_a_search_that_ran_out_of_time_says_so(hold_finals, tmp_path):
    assert "out of time" not in hold_finals({"0": 10, "1": 5, "2": 2})[1]
    late = ["algorithm=prune60_int8"]
    reason = search.reason_to_skip(late, [], seconds_left=-1)
    Result(status="skipped", error=reason, overrides=late, folder=tmp_path / "1").save()
    assert "ran out of time for prune60_int8" in hold_finals({"0": 10, "2": 2})[1]


def test_a_search_for_throughput_prunes_for_batches(configure, family_job):
    config = configure("model=custom", *family_job("bert"), "search.objective=throughput")
    assert "benchmark.batch_size=32" in search.recipes_for(config)[1]


@pytest.mark.slow
def test_a_search_with_no_time_left_delivers_the_baseline(launch, configure, tmp_path):
    process = launch("experiment=fastest", "search.minutes=0.001")
    printed = process.communicate(timeout=900)[0]
    assert process.returncode == 0, printed
    first, *others = (job["status"] for job in results(tmp_path))
    assert (first, set(others)) == ("finished", {"skipped"})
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
    # Job 3 prunes. Plain int8 of so tiny a model is not 5% smaller, so it could not win.
    while not any(tmp_path.glob("outputs/sweeps/*/4/job.log")):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGINT)
    printed = process.communicate(timeout=900)[0]
    (file,) = tmp_path.glob("outputs/sweeps/*/sweep.json")
    sweep = json.loads(file.read_text())
    assert (process.returncode, sweep["status"], sweep["winner"]) == (130, "interrupted", "3")
    assert f"Winner:  {file.parent / '3/model'}" in printed
    assert "The same command resumes it" in printed


def test_a_search_is_not_run_as_one_job():
    with pytest.raises(runner.UserError, match="This is a sweep"):
        runner.run(["experiment=fastest"])


@pytest.mark.usefixtures("outside_plugin")
def test_a_search_runs_its_recipes_and_confirms_a_compressed_winner(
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
    sweep, jobs = json.loads(file.read_text()), results(tmp_path)
    winner = jobs[int(sweep["winner"])]
    assert winner["metrics"]["num_int8"] > 0
    assert winner["metrics"]["quality_drop"] <= 0.1
    assert winner["quality_metric"] == {"name": "macro_f1", "greater_is_better": True}
    assert [job["status"] for job in jobs[:3]] == ["finished", "finished", "skipped"]
    pruned = next(job for job in jobs if "algorithm=prune60_int8" in job["overrides"])
    assert pruned["metrics"]["sparsity"] == pytest.approx(0.6, abs=0.01)
    assert "3.00x as fast as the baseline" in printed
    assert "It is confirmed by a drop of" in printed
    assert sweep["finals"][sweep["winner"]]["test_eval_samples"] == 80
    page = file.with_name("report.html").read_text()
    assert page.count("Macro F1") == 3  # the table's column, and the axes of both plots
