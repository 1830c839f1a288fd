import json

import pytest
import torch
from safetensors.torch import load_file

import runner
from runner.training import loop

CUT = ("algorithm=[refit_pruning,distillation]", "algorithm.cuts=1")


@pytest.fixture(scope="module")
def earlier(run_job, configure, tiny_overrides):
    """A job that dropped a whole block, with the records that its supervisor would write."""
    own = ("algorithm=refit_pruning", "algorithm.max_blocks=1", "algorithm.target_sparsity=0.6")
    job = run_job(*own, may_fail=True)
    (job.folder / "config.yaml").write_text(configure(*tiny_overrides, *own).model_dump_json())
    job.result.save()
    return job


def kept(job):
    return json.loads((job.folder / "torch/structure.json").read_text())["kept_units"]


def weights(job):
    return load_file(job.folder / "torch/network.safetensors")


def test_max_blocks_drops_both_sublayers_of_a_block(earlier):
    dropped = {name.split(".")[3] for name, units in kept(earlier).items() if not units}
    assert (len(dropped), earlier.metrics["num_blocks"]) == (1, 1)
    assert earlier.metrics["num_dropped_sublayers"] == 2


def test_a_job_that_cuts_no_deeper_starts_with_the_earlier_weights(run_job, earlier):
    still = ("train.max_steps=1", "train.learning_rate=1e-12", "algorithm.target_sparsity=0.6")
    job = run_job(*CUT, *still, f"train.start_from={earlier.folder}", may_fail=True)
    assert kept(job) == kept(earlier)
    torch.testing.assert_close(weights(job), weights(earlier))


def test_a_deeper_cut_keeps_a_part_of_what_was_left_also_after_an_interruption(
    run_job, earlier, monkeypatch
):
    deeper = (*CUT, f"train.start_from={earlier.folder}", "algorithm.target_sparsity=0.8")
    deeper += ("train.max_steps=5", "train.checkpoint_seconds=0", "cache.enabled=false")
    whole, step = run_job(*deeper, may_fail=True), loop._step
    assert whole.metrics["sparsity"] == pytest.approx(0.8, abs=0.02)
    assert all(set(kept(whole)[name]) <= set(units) for name, units in kept(earlier).items())

    def interrupt(training, hooks, number, rows, section):
        if (section, number) == ("train", 3):
            raise KeyboardInterrupt
        return step(training, hooks, number, rows, section)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_step", interrupt)
        run_job(*deeper)
    resumed = run_job(*deeper, may_fail=True)
    assert "checkpoint" in resumed.report.reused
    torch.testing.assert_close(weights(resumed), weights(whole))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("algorithm=quantization", "needs an algorithm that trains"),
        ("algorithm=distillation", "ran refit_pruning"),
        ("algorithm=[refit_pruning,qat]", "qat cannot go on"),
        ("data.max_train=99", "has another data"),
        ("tuning.enabled=true", "has another tuning.enabled"),
        ("model.id={other}", "another model"),
        ("train.start_from={other}", "has no torch/"),
    ],
)
def test_a_job_that_cannot_go_on_is_refused_at_once(
    run_job, earlier, classifier_folder, change, message
):
    own = ("algorithm=refit_pruning", f"train.start_from={earlier.folder}")
    with pytest.raises(runner.UserError, match=message):
        run_job(*own, change.format(other=classifier_folder), last_stage="data")
