import json
import shutil

import pytest
from fixtures.jobs import Recorder
from processes import killing_the_worker

from runner.execution import pipeline

# Dropout, so that the random state matters. 4 steps an epoch.
RUN = (
    "data.max_train=32",
    "data.max_eval=8",
    "train.batch_size=8",
    "train.epochs=4",
    "train.dropout=0.1",
    "train.checkpoint_seconds=0",
    "calibration.samples=8",
    "benchmark.enabled=false",
)
JPQD = ("algorithm=jpqd", "algorithm.spans_per_row=0")
RECIPES = {
    "target": ("bert", *JPQD),
    "refit": (
        "distilbert",
        "algorithm=[refit_pruning,distillation,qat]",
        *("algorithm.spans_per_row=0", "algorithm.target_sparsity=0.9"),
        "algorithm.cutting_share=0.5",
    ),
    "unstructured": ("vit", *JPQD, "algorithm.enable_structured_masking=false"),
    "penalty": (
        "wav2vec2",
        *JPQD,
        "algorithm.control=penalty",
        "algorithm.importance_regularization_factor=10",
        "algorithm.warmup_start_epoch=0.5",
    ),
}


class Stop(Exception):
    pass


@pytest.fixture
def train_only(configure, tiny_overrides, tmp_path):
    """Runs a job up to the end of its training, or stops it at a step. Returns its events."""

    def run(place, *overrides, stop_at=None, until="convert"):
        def send(event):
            report.events.append(event)
            is_step = event["kind"] == "step" and "scored_on" not in event
            if (is_step and event["step"] == stop_at) or event.get("name") == until:
                raise Stop

        report = Recorder()
        report.send = send
        places = (f"output_dir={tmp_path / place}", f"cache.dir={tmp_path / place / 'cache'}")
        with pytest.raises(Stop):
            pipeline.run(configure(*tiny_overrides, *RUN, *overrides, *places), tmp_path, report)
        return report

    return run


def weights(folder, stage="train"):
    (file,) = folder.glob(f"cache/{stage}-*/files/network.safetensors")
    return file.read_bytes()


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_a_run_stopped_in_each_phase_ends_as_an_unbroken_one(
    train_only, family_job, recipe, tmp_path
):
    job = (*family_job(recipe[0]), *recipe[1:])
    unbroken = train_only("unbroken", *job)
    shutil.copytree(
        tmp_path / "unbroken/cache",
        tmp_path / "broken/cache",
        ignore=shutil.ignore_patterns("train-*"),
    )
    # In the warm-up, around its end, and with the quantizers in.
    for step in (5, 8, 9, 14) if recipe[0] == "bert" else (6, 14):
        train_only("broken", *job, stop_at=step)
    resumed = train_only("broken", *job)
    assert "Resuming at step 14 of 16." in resumed.all("note", "text")
    assert weights(tmp_path / "broken") == weights(tmp_path / "unbroken")
    assert resumed.all("step", "values") == unbroken.all("step", "values")
    assert not list(tmp_path.glob("broken/checkpoints/*/step-*"))


def test_the_fine_tune_resumes_too_but_not_from_a_damaged_or_foreign_checkpoint(
    train_only, tmp_path
):
    job = ("algorithm=none", "finetune.batch_size=8", "finetune.epochs=3")
    train_only("unbroken", *job, until="baseline_export")
    train_only("broken", *job, stop_at=6)
    assert train_only("broken", *job, "seed=1", stop_at=0).reused == []
    assert train_only("broken", *job, stop_at=9).reused == ["checkpoint"]

    (file,) = tmp_path.glob("broken/checkpoints/*/step-8/network.safetensors")
    file.write_bytes(file.read_bytes()[:-400] + bytes(400))
    report = train_only("broken", *job, until="baseline_export")
    assert any("is damaged" in note for note in report.all("note", "text"))
    assert weights(tmp_path / "broken", "baseline") == weights(tmp_path / "unbroken", "baseline")


def test_a_killed_job_resumes_with_the_same_command(command, run_job, family_job, tmp_path):
    job = (*family_job("bert"), *RUN, *JPQD, "data.max_train=96", "train.epochs=2")
    places = (f"output_dir={tmp_path}", "cache.enabled=false")

    def last_step():
        return max((int(f.name[5:]) for f in tmp_path.glob("checkpoints/*/step-*")), default=0)

    with killing_the_worker(lambda: last_step() >= 14):  # of 2 x 12, once the quantizers are in
        assert command(*job, *places)[0] == 1
    assert 14 <= last_step() < 24
    code, printed = command(*job, *places)
    assert code == 0, printed

    result = max(tmp_path.glob("runs/*/result.json"))
    assert json.loads(result.read_text())["reused"] == ["checkpoint"]
    unbroken = run_job(*job, "train.checkpoint_seconds=null")
    for file in ("torch/network.safetensors", "torch/masks.safetensors"):
        assert (result.parent / file).read_bytes() == (unbroken.folder / file).read_bytes()
