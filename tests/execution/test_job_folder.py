"""A job replaces only what an earlier job wrote, and a folder holds one whole job."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
import tiny
from processes import store

import runner
from runner import Result

PRUNED = ("algorithm=refit_pruning", "algorithm.target_sparsity=0.3")
QUICK = ("benchmark.enabled=false", "hydra.run.dir=job")


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("name", ["model", "baseline", "torch", "."])
def test_a_job_never_replaces_the_checkpoint_that_it_reads(
    command, classifier_folder, tmp_path, name, dry_run
):
    shutil.copytree(classifier_folder, tmp_path / name, dirs_exist_ok=True)
    before = contents(tmp_path)
    code, printed = command(f"model.id=./{name}", "hydra.run.dir=.", f"dry_run={dry_run}")
    assert (code, "is an input" in printed, "hydra.run.dir" in printed) == (1, True, True)
    assert contents(tmp_path) == before


def test_an_input_behind_a_link_is_recognised(command, classifier_folder, tmp_path):
    shutil.copytree(classifier_folder, tmp_path / "job/model")
    (tmp_path / "mine").symlink_to("job/model")
    (tmp_path / "results").symlink_to("job")
    assert "is an input" in command("model.id=mine", "hydra.run.dir=results")[1]


@pytest.mark.parametrize(
    "name",
    [
        *("model/notes.txt", "model", "torch/net.pt", "config.yaml", "result.json", "job.log"),
        *("report.html", "classes.csv", "answers.csv", ".scratch-mine/notes.txt"),
    ],
)
def test_a_file_that_no_job_wrote_is_never_replaced(command, tmp_path, name):
    (file := tmp_path / "job" / name).parent.mkdir(parents=True)
    file.write_text('{"model": "mine", "status": "finished"}')
    before = contents(tmp_path)
    code, printed = command(*QUICK)
    assert (code, f"would replace {file}" in printed) == (1, True)
    assert contents(tmp_path) == before


def test_runner_run_refuses_such_a_folder_too(tiny_overrides, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: 1")
    with pytest.raises(runner.UserError, match="no job wrote"):
        runner.run([*tiny_overrides, f"hydra.run.dir={tmp_path}"])
    assert list(contents(tmp_path).values()) == [b"mine: 1"]


def test_a_job_leaves_the_users_other_files_and_links_to_nothing(command, tmp_path):
    tiny.write_splits(tmp_path / "data")
    (tmp_path / "export").mkdir()  # like data, the name of a stage
    before = contents(tmp_path)
    code, printed = command(*QUICK, "algorithm=none", "data.path=data", "hydra.run.dir=.")
    assert code == 0, printed
    assert before.items() <= contents(tmp_path).items()
    assert (tmp_path / "export").is_dir()
    delivered = [tmp_path / name for name in Result.load(tmp_path).files]
    assert tmp_path / "baseline/model.safetensors" in delivered
    assert before.keys().isdisjoint(delivered)
    assert {file.lstat().st_nlink for file in delivered} == {1}


def test_the_earlier_job_stays_until_the_next_has_a_model(command, tmp_path):
    job = tmp_path / "job"
    assert command(*QUICK, *PRUNED)[0] == 0
    (job / "notes.txt").write_text("mine")
    first = contents(job)
    assert runner.load(job).num_parameters() == Result.load(job).metrics["parameters"]

    for mistake in ("train.epochs=0", "data.text_column=absent", "model.id=job/baseline"):
        assert command(*QUICK, mistake)[0] == 1
        assert contents(job) == first

    code, printed = command(*QUICK, "algorithm=quantization")
    assert (code, f"Model:    {job / 'model'}" in printed) == (0, True)
    second = Result.load(job)
    assert second.metrics["num_int8"] > 0
    names = {file.relative_to(job).as_posix() for file in contents(job)}
    assert names == {*second.files, "result.json", "notes.txt"}
    with pytest.raises(runner.UserError, match="compressed only another form"):
        runner.load(job)
    assert store(tmp_path).get_run(second.mlflow_run_id).data.tags["job_folder"] == str(job)
    assert not list(tmp_path.glob("outputs/runs/*/model"))

    for name in ("model/README.md", "model/added.txt"):
        (job / name).write_text("mine")
        assert f"would replace {job / name}" in command(*QUICK)[1]
        (job / name).unlink()


@pytest.mark.parametrize("was_killed", [False, True])
def test_a_job_with_no_list_of_its_files_is_moved_and_not_removed(command, tmp_path, was_killed):
    job = tmp_path / "job"
    assert command(*QUICK, "algorithm=none")[0] == 0
    stored = json.loads((job / "result.json").read_text())
    del stored["files"]  # as in the earlier releases
    (job / "result.json").write_text(json.dumps(stored))
    if was_killed:
        (job / "result.json").unlink()
        (job / ".running").touch()
    weights = (job / "torch/network.safetensors").read_bytes()

    (added := job / "model/added.txt").write_text("mine")
    os.utime(added, (time.time() + 60,) * 2)
    assert f"would replace {added}" in command(*QUICK)[1]
    added.unlink()

    code, printed = command(*QUICK, "algorithm=quantization")
    assert code == 0, printed
    assert not (job / "torch").exists()
    (kept,) = tmp_path.glob("outputs/runs/*/torch/network.safetensors")
    assert kept.read_bytes() == weights


def test_a_reference_is_not_written_over_another_file(command, tmp_path):
    (file := tmp_path / "deploy.yaml").write_text("services: {web: {image: ours}}")
    code, printed = command("gate.reference=deploy.yaml", "gate.write_reference=true")
    assert (code, "not a reference file" in printed) == (1, True)
    assert file.read_text() == "services: {web: {image: ours}}"
