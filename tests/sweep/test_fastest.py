import json
import shlex

import pytest
import tiny
from processes import results

import runner
from runner import Result
from runner.plan import make_plan
from runner.sweep import finals, ladder
from runner.sweep.record import Sweep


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
    found = ladder.reason_to_skip([f"algorithm={rung}"], others, seconds)
    assert found is None if reason is None else reason in found


def test_the_ladder_suits_the_model(configure, family_job, lm_job):
    def rungs(*overrides):
        return ladder.ladder_for(configure("model=custom", *overrides))

    assert "prune60_int8" in rungs(*family_job("bert"))[0]
    assert rungs(*family_job("resnet"), "gate.max_accuracy_drop=0") == (
        ["none", "quantization", "quantization_within_gate"],
        [],
    )
    assert rungs(*lm_job("llama"))[1] == ["gate.min_similarity=0.85"]


def test_the_finals_rule_out_a_faster_model_that_fails_on_the_test_rows(
    run_job, configure, tiny_overrides, tmp_path
):
    data = tiny.write_splits(tmp_path / "data")
    tiny.write_csv(data / "test.csv", tiny.reviews(60, seed=3))
    common = (f"data.path={data}", "benchmark.sequence_length=128", "benchmark.batch_size=16")
    wrecked = (
        "algorithm=movement_sparsity",
        "algorithm.target_sparsity=0.95",
        "train.learning_rate=1e-9",
    )
    for name, own in (("0", ("algorithm=none",)), ("1", wrecked)):
        folder = run_job(*common, *own).folder.rename(tmp_path / name)
        config = configure(*tiny_overrides, *common, *own, "gate.max_accuracy_drop=0.01")
        (folder / "config.yaml").write_text(config.model_dump_json())
        drops = dict.fromkeys(["accuracy_drop", "accuracy_drop_low", "accuracy_drop_high"], 0)
        Result(
            status="finished", overrides=list(own), metrics={"speedup": 2, **drops}, folder=folder
        ).save()
    sweep = Sweep(jobs=["0", "1"], folder=tmp_path)
    job = finals._open(config, tmp_path)
    engines = {
        name: finals._engine(config, result)
        for name, result in zip("01", sweep.results(), strict=True)
    }
    sweep.finals = {"0": {}, "1": {}}
    winner, (note,) = finals._confirmed(sweep, job, engines, ["1"], "0")
    assert (winner, sweep.finals["1"]["test_eval_samples"]) == ("0", 60)
    assert "ruled out" in note
    assert finals._confirmed(sweep, job, engines | {"1": engines["0"]}, ["1"], "0")[0] == "1"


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
