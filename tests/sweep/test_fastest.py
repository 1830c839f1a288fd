import json
import shlex

import pytest
import tiny
from processes import results

import runner
from runner import Result
from runner.core.sweep_record import Sweep
from runner.planning.plan import make_plan
from runner.sweep import finals, search


@pytest.mark.parametrize(
    ("rung", "earlier", "seconds", "reason"),
    [
        ("quantization_within_gate", {"quantization": "gate_failed"}, 99, None),
        ("quantization_within_gate", {"quantization": "finished"}, 99, "Not needed"),
        ("prune75_int8", {"prune60_int8": "finished"}, 99, None),
        ("prune75_int8", {"prune60_int8": "gate_failed"}, 99, "milder and missed"),
        ("prune75_int8", {"prune60_int8": "finished"}, 40, "too little time"),
        ("prune75_int8", {"refit_distil_int8": "finished"}, 99, "Not needed"),
        ("prune45_int8", {"prune60_int8": "gate_failed"}, 99, None),
        ("int4_mixed", {"int4_weights": "finished", "int4_awq": "skipped"}, 99, "Not needed"),
        ("quantization", {"none": "failed"}, 99, "baseline failed"),
        ("none", {}, -1, None),
    ],
)
def test_a_rung_is_skipped_where_earlier_ones_make_it_pointless(
    tmp_path, rung, earlier, seconds, reason
):
    others = [
        Result(
            status=status,
            overrides=[f"algorithm={name}"],
            metrics={"time/train": 50},
            folder=tmp_path,
        )
        for name, status in earlier.items()
    ]
    found = search.reason_to_skip([f"algorithm={rung}"], others, seconds)
    assert found is None if reason is None else reason in found


def test_the_ladder_suits_the_model(configure, family_job, lm_job):
    def rungs(*overrides):
        return search.ladder_for(configure("model=custom", *overrides))

    assert "prune60_int8" in rungs(*family_job("bert"))[0]
    assert rungs(*family_job("resnet"), "gate.max_accuracy_drop=0") == (
        ["none", "quantization", "quantization_within_gate"],
        [],
    )
    assert rungs(*lm_job("llama"))[1] == ["gate.min_similarity=0.85"]


@pytest.fixture
def hold_finals(run_job, configure, tiny_overrides, tmp_path, monkeypatch):
    """Job 0 is the baseline, 1 a ruined model and 2 a sound one. Each has passed the gate."""
    data = tiny.write_splits(tmp_path / "data")
    tiny.write_csv(data / "test.csv", [*tiny.reviews(60, seed=3), *tiny.reviews(30, seed=2)])
    ruined = ("algorithm=movement_sparsity", "train.learning_rate=1.0")
    for name, own in enumerate((["algorithm=none"], ruined, ["algorithm=quantization"])):
        folder = run_job(f"data.path={data}", *own).folder.rename(tmp_path / str(name))
        config = configure(*tiny_overrides, f"data.path={data}", "gate.max_accuracy_drop=0.05")
        (folder / "config.yaml").write_text(config.model_dump_json())
        metrics = dict.fromkeys(["accuracy_drop", "accuracy_drop_low", "accuracy_drop_high"], 0)
        metrics["speedup"] = 2
        Result(status="finished", overrides=list(own), metrics=metrics, folder=folder).save()

    def hold(latencies):
        monkeypatch.setattr(finals, "time_together", lambda job, engines: (dict(latencies), {}))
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


def test_a_search_names_a_winner_within_its_time_and_how_to_make_it(launch, configure, tmp_path):
    process = launch("experiment=fastest", "search.minutes=0.001")
    printed = process.communicate(timeout=900)[0]
    assert process.returncode == 0, printed
    assert [job["status"] for job in results(tmp_path)] == ["finished"] + ["skipped"] * 7
    (file,) = tmp_path.glob("outputs/sweeps/*/sweep.json")
    assert json.loads(file.read_text())["winner"] == "0"
    assert "The baseline wins" in printed
    assert f"Winner:  {file.parent / '0/model'}" in printed
    command = shlex.split(
        printed.partition("To make it again: python -m runner")[2].splitlines()[0]
    )
    plan = make_plan(configure(*command))
    assert (plan.algorithms, plan.config.search.enabled) == ({}, False)
    assert plan.config.gate.max_accuracy_drop == 0.01


def test_a_search_is_not_run_as_one_job():
    with pytest.raises(runner.UserError, match="This is a sweep"):
        runner.run(["experiment=fastest"])
