"""A sweep replaces only what a sweep wrote, and leaves no secret in its launcher's files."""

import stat

import pytest
import tiny
from processes import results

from runner.records.sweep import Sweep
from runner.report.__main__ import main as report

SWEEP = ("-m", "algorithm=none", "benchmark.enabled=false", "hydra.sweep.dir=sweep")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "name",
    ["0/model/notes.txt", "1/a.png", "report.csv", "report.html", "sweep.json", "multirun.yaml"],
)
def test_a_file_that_no_sweep_wrote_is_never_replaced(command, tmp_path, name):
    (file := tmp_path / "sweep" / name).parent.mkdir(parents=True)
    file.write_text("{}")
    code, printed = command(*SWEEP, "seed=0,1")
    assert (code, "would replace" in printed, "hydra.sweep.dir" in printed) == (1, True, True)
    assert contents(tmp_path) == {file: b"{}"}


def test_a_sweep_keeps_its_inputs_the_users_files_and_the_earlier_sweep(
    command, classifier_folder, tmp_path
):
    sweep = tmp_path / "sweep"
    tiny.write_splits(sweep / "data")
    mine = contents(sweep)
    assert command(*SWEEP, "data.path=sweep/data")[0] == 0
    first = contents(sweep)
    code, printed = command(*SWEEP, f"model.id={classifier_folder},sweep/0/baseline")
    assert (code, "is an input" in printed) == (1, True)
    assert contents(sweep) == first

    assert command(*SWEEP, "algorithm=quantization")[0] == 0
    (kept,) = sweep.glob("earlier/*/0/model/openvino_model.bin")
    assert kept.read_bytes() == first[sweep / "0/model/openvino_model.bin"]
    assert not (sweep / "0/torch").exists()
    assert mine.items() <= contents(sweep).items()
    assert "holds a job of a sweep" in command("hydra.run.dir=sweep/0")[1]


def test_the_report_command_does_not_replace_another_report(command, tmp_path):
    Sweep(overrides=[], status="finished", jobs=["0"], folder=tmp_path).save()
    file = tiny.write_csv(tmp_path / "report.csv", [("May", 3)], ("month", "sales"))
    before = file.read_bytes()
    code, printed = command(tmp_path, main=report)
    assert (code, "no sweep wrote" in printed, file.read_bytes()) == (1, True, before)


@pytest.mark.parametrize("launcher", ["slurm", "submitit_slurm"])
@pytest.mark.parametrize("uri", ["null", "'sqlite:///mine.db'", "'sqlite+pysqlite:///mine.db'"])
def test_sqlite_is_refused_where_jobs_may_run_on_other_hosts(command, tmp_path, launcher, uri):
    code, printed = command(*SWEEP, f"hydra/launcher={launcher}", f"tracking.uri={uri}")
    assert (code, "tracking.uri=http://" in printed) == (1, True)
    assert contents(tmp_path) == {}


def test_submitits_files_keep_no_secret(launch, tmp_path):
    # The job refuses this key, but only after submitit has stored it.
    process = launch("-m", "hydra/launcher=submitit_local", "+model.password=open-sesame")
    printed = process.communicate(timeout=600)[0]
    assert [job["status"] for job in results(tmp_path)] == ["failed"], printed
    (folder,) = tmp_path.glob("outputs/sweeps/*/.submitit")
    assert list(folder.rglob("*.out"))
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert [file for file, held in contents(tmp_path).items() if b"open-sesame" in held] == []
