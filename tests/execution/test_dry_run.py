import re

from processes import results


def planned(outcome):
    notes = "\n".join(outcome.report.all("note", "text"))
    return dict(re.findall(r"^  (\w+): (cached|will run)$", notes, re.MULTILINE))


def test_the_plan_says_what_a_run_then_reuses(run_job):
    run_job("algorithm=none")
    job = ("algorithm=quantization", "calibration.samples=11")
    dry = run_job(*job, "dry_run=true")
    assert list(dry.folder.iterdir()) == []
    assert (planned(dry)["baseline"], planned(dry)["compress"]) == ("cached", "will run")
    real = run_job(*job)
    assert list(planned(dry)) == real.report.all("stage", "name")[1:]
    cached = {name for name, state in planned(dry).items() if state == "cached"}
    assert cached == set(real.report.reused) & set(planned(dry))
    assert planned(run_job(*job, "dry_run=true"))["compress"] == "cached"


def test_a_dry_sweep_shows_each_job_and_records_nothing(launch, tmp_path):
    process = launch("-m", "dry_run=true", "data.max_length=8", "algorithm=qat", "backend=torch,fx")
    printed = process.communicate(timeout=600)[0]
    assert process.returncode == 0, printed
    for line in (
        "320 rows for training, 100 for evaluation",
        "Text: text. Label: label.",
        ", positive (210 rows, 50%)",
        "of 100 evaluation rows are cut to 8 tokens",
        "train: will run",
        "Skipped: qat does not work with the fx backend",
    ):
        assert line in printed
    assert results(tmp_path) == [file for file in tmp_path.rglob("*") if file.is_file()] == []
