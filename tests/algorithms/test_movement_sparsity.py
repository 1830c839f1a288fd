import pytest
import tiny
import torch

from runner.algorithms.movement_sparsity.pruner import choose_survivors
from runner.networks.surgery import find_units

HEAD, NEURON = 4 * tiny.WIDTH * tiny.WIDTH // tiny.HEADS, 2 * tiny.WIDTH


@pytest.mark.parametrize(("scoring", "target"), [("magnitude", 0.75), ("signed", 0.4)])
def test_the_target_is_reached_on_a_cubic_schedule(run_job, scoring, target):
    outcome = run_job(
        "algorithm=movement_sparsity",
        f"algorithm.scoring={scoring}",
        f"algorithm.target_sparsity={target}",
        "algorithm.warmup_start_epoch=1",
        "algorithm.warmup_end_epoch=3",
        "train.epochs=4",
    )
    metrics, curve = outcome.metrics, outcome.report.curve("sparsity")
    assert len(curve) == 40  # 320 rows in batches of 32
    assert curve == sorted(curve)
    assert curve[9] == 0
    # Before the last cut, a head that would overshoot stays.
    assert 0 <= target * (1 - 0.6**3) + 0.01 - curve[17] < HEAD / tiny.ENCODER_WEIGHTS
    assert curve[29] == curve[-1] == metrics["sparsity"] == pytest.approx(target, abs=0.01)
    left = metrics["num_heads"] * HEAD + metrics["num_neurons"] * NEURON
    assert metrics["sparsity"] == pytest.approx(1 - left / tiny.ENCODER_WEIGHTS)
    saved_mb = metrics["baseline_size_mb"] - metrics["size_mb"]
    assert saved_mb > 0.9 * 4e-6 * (tiny.ENCODER_WEIGHTS - left)
    assert metrics["accuracy"] > 0.85


def test_units_compete_across_the_network_for_what_they_cost():
    sublayers = find_units(tiny.classifier(layers=3))
    scores = [torch.full((len(units.kept),), 1e6) for units in sublayers]
    scores[0][2] = 10  # a head: more than either neuron, but less for each weight
    scores[5][7], scores[3][1] = 1, 2
    survivors = choose_survivors(sublayers, scores, HEAD + NEURON, is_last=True)
    gone = [set(units.kept) - set(kept) for units, kept in zip(sublayers, survivors, strict=True)]
    assert gone == [{2}, set(), set(), set(), set(), {7}]


def test_one_head_always_stays_and_a_missed_target_is_said(run_job):
    outcome = run_job("algorithm=movement_sparsity", "algorithm.target_sparsity=0.99")
    assert (outcome.metrics["num_heads"], outcome.metrics["num_neurons"]) == (1, 0)
    assert outcome.metrics["num_dropped_sublayers"] == 2 * tiny.LAYERS - 1
    assert "not 99.0%" in outcome.report.warnings


def test_pruning_on_labels_alone_is_gentler_and_shorter(configure, run_job):
    def rate(*overrides):
        return configure(*overrides).train.learning_rate

    assert rate("algorithm=movement_sparsity") == 6e-5
    assert rate("algorithm=[movement_sparsity,distillation]") == rate("algorithm=qat") == 1.2e-4
    assert rate("algorithm=movement_sparsity", "train.learning_rate=0.1") == 0.1
    job = ("algorithm=movement_sparsity", "train.epochs=auto", "train.batch_size=8")
    assert (
        run_job(*job, "benchmark.enabled=false", last_stage="train").metrics["train/steps"] == 200
    )
