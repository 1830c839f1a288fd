import re

import pytest
from processes import results

from runner.cache.misses import what_changed
from runner.execution import duration
from runner.plugins import Pace


def planned(outcome):
    notes = "\n".join(outcome.report.all("note", "text"))
    return dict(re.findall(r"^  (\w+): (cached|will run)$", notes, re.MULTILINE))


def test_the_plan_says_what_a_run_then_reuses(run_job):
    run_job("algorithm=none")
    job = ("algorithm=quantization", "calibration.samples=23")  # no other test caches this
    dry = run_job(*job, "dry_run=true")
    assert list(dry.folder.iterdir()) == []
    assert (planned(dry)["baseline"], planned(dry)["compress"]) == ("cached", "will run")
    assert any("fine-tunes the model" in note for note in dry.report.all("note", "text"))
    real = run_job(*job)
    assert list(planned(dry)) == real.report.all("stage", "name")[1:]
    cached = {name for name, state in planned(dry).items() if state == "cached"}
    assert cached == set(real.report.reused) & set(planned(dry))
    assert planned(run_job(*job, "dry_run=true"))["compress"] == "cached"


def test_a_dry_sweep_shows_each_job_and_records_nothing(command, tmp_path):
    code, printed = command(
        "-m", "dry_run=true", "data.max_length=8", "algorithm=qat", "backend=torch,fx"
    )
    assert code == 0, printed
    for line in (
        "320 rows for training, 100 for evaluation",
        "Text column: text. Label column: label.",
        ", positive (210 rows, 50%)",
        "of 100 evaluation rows are cut to 8 tokens",
        "train: will run",
        "minutes on this machine, of which",
        "Skipped: qat does not work with the fx backend",
    ):
        assert line in printed
    assert results(tmp_path) == [file for file in tmp_path.rglob("*") if file.is_file()] == []


def test_a_cache_miss_says_what_changed(run_job):
    def misses(*overrides):
        notes = run_job("benchmark.enabled=false", *overrides, last_stage="compress").report.all(
            "note", "text"
        )
        return [note for note in notes if "is not reused" in note]

    misses("calibration.samples=11")
    assert misses("calibration.samples=11") == []
    assert misses("calibration.samples=11", "algorithm.min_percentile=0.02") == [
        "The cached compress is not reused, because of a change in min_percentile."
    ]
    assert "a change in the calibration rows." in misses("calibration.samples=14")[0]


def test_a_refusal_in_a_dry_sweep_has_no_line_from_hydra(command):
    code, printed = command("-m", "dry_run=true", "data.max_length=2,3")
    assert code == 1
    assert "data.max_length=3 is not valid" in printed
    assert "Error executing job" not in printed


@pytest.mark.parametrize("name", ["task", "the result of baseline"])
def test_a_cache_miss_is_not_explained_by_another_models_entry(name):
    parts = {name: "ours", "preset": "mixed"}
    assert what_changed(parts, [{name: "theirs", "preset": "mixed"}]) is None
    assert what_changed(parts, [{name: "ours", "preset": "performance"}]) == "preset"


@pytest.mark.parametrize("labels", [("Late", "ON_TIME"), ("Late;Lost", "ON_TIME")])
def test_labels_are_printed_as_the_data_spells_them(run_job, tmp_path, labels):
    rows = [f"parcel number {number},{labels[number % 2]}" for number in range(60)]
    (table := tmp_path / "parcels.csv").write_text("\n".join(["text,label", *rows]))
    task = "multi_label_classification" if ";" in labels[0] else "text_classification"
    job = run_job(f"data.path={table}", f"model.task={task}", "dry_run=true")
    (note,) = (one for one in job.report.all("note", "text") if one.startswith("Labels: "))
    assert "Late (30 rows" in note and "ON_TIME (30 rows" in note


def test_the_estimate_follows_the_work_that_is_left(run_job, monkeypatch):
    pace = Pace(0.01, 0.15, million_weights=1, training_rows=320, calibration_rows=12)
    monkeypatch.setattr(duration, "_pace", lambda job, model: pace)

    def minutes(*overrides):
        return run_job(*overrides, "dry_run=true").metrics["estimated_minutes"]

    run_job("algorithm=none")
    assert minutes("algorithm=none", "seed=77") > 10 * minutes("algorithm=none")  # a fine-tune
    one, two, three = (minutes("algorithm=distillation", f"train.epochs={n}") for n in (5, 6, 7))
    assert three - two == pytest.approx(two - one)
    assert two > one > minutes("algorithm=distillation", "train.max_steps=1")
