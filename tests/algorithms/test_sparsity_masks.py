import math

import pytest
import tiny
import torch

from runner import UserError
from runner.algorithms.movement_sparsity import MovementSparsity
from runner.algorithms.movement_sparsity.maskers import surviving_units
from runner.algorithms.movement_sparsity.settings import MovementSettings
from runner.algorithms.movement_sparsity.targets import find_targets
from runner.algorithms.movement_sparsity.tiles import ScoredLayer
from runner.networks.masks import masks_of
from runner.networks.operations import list_operations
from runner.networks.surgery import find_units
from runner.training.hooks import Hooks
from runner.training.loop import train

QUERY = "bert.encoder.layer.0.attention.self.query"


def sparsifier(**settings):
    return MovementSparsity(MovementSettings(**settings)).hooks()


@pytest.fixture
def targets(open_model):
    def find(**settings):
        opened = open_model()
        network = opened.load_network()
        chosen = MovementSettings(control="penalty", **settings)
        return find_targets(chosen, network, lambda: list_operations(network, opened.predictor))

    return find


def test_the_penalty_schedule_is_nncfs(new_training, recorder):
    masker = sparsifier(
        control="penalty",
        warmup_start_epoch=1,
        warmup_end_epoch=3,
        init_importance_threshold=-1,
        importance_regularization_factor=0.1,
    )
    train(new_training("train.epochs=4", "train.batch_size=160"), [masker], "train")
    steps = [values for values in recorder.all("step", "values") if "loss" in values]
    thresholds = [-math.inf, -math.inf, -1, -0.421875, -0.125, -0.015625, 0, 0]
    factors = [0, 0, 0, 0.0578125, 0.0875, 0.0984375, 0.1, 0.1]
    assert [values.get("importance_threshold", -math.inf) for values in steps] == thresholds
    assert recorder.curve("importance_regularization_factor") == pytest.approx(factors)
    # Scores are still near 0, where the sigmoid is a half. Attention has 8 x 8 tiles, and the
    # feed-forward layers a row of 32 and a column of 32.
    penalty = (4 * (64 + 8) + (32 + 1) + (32 + 32)) / 6 / 4
    expected = [factor * penalty for factor in factors[:6]] + [0, 0]
    assert recorder.curve("compression_loss") == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("start", [0, 1])
def test_the_warm_up_begins_by_masking_next_to_nothing(new_training, recorder, start):
    masker = sparsifier(
        control="penalty",
        enable_structured_masking=False,
        warmup_start_epoch=start,
        warmup_end_epoch=3,
    )
    train(new_training("train.epochs=4"), [masker], "train")
    curve = recorder.curve("sparsity")
    assert curve[10 * start] == pytest.approx(0.001 * start, abs=0.0002)
    assert curve[29] == curve[-1] > 0.3


def test_a_score_gets_the_sum_of_weight_times_gradient_over_its_tile():
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(6, 4), torch.randn(5, 6)
    layer = ScoredLayer(linear, (2, 3))
    layer.scores["weight"].data = torch.tensor([[1.0, -1], [-1, 1]])
    layer.scores["bias"].data = torch.tensor([-1.0, 1])
    layer.keep_above(0)
    linear(inputs).square().sum().backward()

    mask = torch.block_diag(torch.ones(2, 3), torch.ones(2, 3))
    weight = (linear.weight * mask).detach().requires_grad_()
    bias = (linear.bias * torch.tensor([0, 0, 1, 1])).detach().requires_grad_()
    (inputs @ weight.T + bias).square().sum().backward()
    movement = (linear.weight * weight.grad).view(2, 2, 2, 3).sum((1, 3))
    torch.testing.assert_close(layer.scores["weight"].grad, movement)
    torch.testing.assert_close(
        layer.scores["bias"].grad, (linear.bias * bias.grad).view(2, 2).sum(1)
    )
    torch.testing.assert_close(linear.weight.grad, weight.grad * mask)
    assert torch.equal(layer.release()["weight"], mask.bool())


def test_the_top_two_percent_of_a_tensor_always_stay():
    layer = ScoredLayer(torch.nn.Linear(20, 10), (1, 1))
    layer.scores["weight"].data = -1 - torch.arange(200.0).view(10, 20)
    layer.keep_above(0)
    assert layer.kept["weight"].flatten().nonzero().flatten().tolist() == [0, 1, 2, 3]


def test_a_unit_survives_if_anything_of_it_remains():
    heads = find_units(tiny.classifier())[0]
    masks = {name: torch.zeros_like(mask) for name, mask in heads.masks().items()}
    assert surviving_units(heads, masks) == []
    masks[f"{QUERY}.weight"][9, 0] = True
    masks[f"{heads.output_path}.weight"][0, 31] = True
    assert surviving_units(heads, masks) == [1, 3]


def test_the_cut_after_a_penalty_keeps_survivors_whole(new_training):
    class Watch(Hooks):
        def after_backward(self, training, step):
            if step.number == 9:
                self.weight = up.weight.detach().clone()

    training, watch = new_training("train.epochs=1"), Watch()
    up = training.network.bert.encoder.layer[0].intermediate.dense
    masker = sparsifier(control="penalty", importance_regularization_factor=5, warmup_end_epoch=1)
    metrics = train(training, [masker, watch], "train")
    assert metrics["num_neurons"] < tiny.LAYERS * tiny.NEURONS / 2
    kept = masks_of(training.network)["bert.encoder.layer.0.intermediate.dense.bias"]
    assert 0 < len(up.weight) == kept.sum() < tiny.NEURONS
    torch.testing.assert_close(up.weight, watch.weight[kept], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("control", ["target", "penalty"])
def test_each_family_takes_each_mode(new_training, family_job, family, control):
    training = new_training("train.epochs=2", "train.batch_size=8", job=family_job(family))
    training.examples = training.examples[:32]
    heads, neurons = find_units(training.network)[:2]
    rules = [
        {"mode": "block", "sparse_factors": [4, 8], "target_scopes": heads.input_paths},
        {"mode": "per_dim", "axis": 0, "target_scopes": neurons.input_paths},
        {"mode": "per_dim", "axis": 1, "target_scopes": neurons.output_path},
        {"mode": "fine", "target_scopes": heads.output_path},
    ]
    strength = {"target": {"target_sparsity": 0.6}, "penalty": {}}[control]
    masker = sparsifier(
        control=control,
        enable_structured_masking=False,
        sparse_structure_by_scopes=rules,
        **strength,
    )
    sparsity = train(training, [masker], "train")["sparsity"]
    masked = [name for name in masks_of(training.network) if name.endswith(".weight")]
    weights = torch.cat([training.network.get_parameter(name).flatten() for name in masked])
    assert sparsity == pytest.approx((weights == 0).double().mean().item(), abs=1e-6)
    if control == "target":
        assert sparsity == pytest.approx(0.6, abs=0.01)
    else:  # the penalty has no target, but the tiles below prove nothing unless some are masked
        assert 0.1 < sparsity < 0.98

    def is_made_of(path, rows, columns):
        zeros = training.network.get_submodule(path).weight == 0
        assert torch.equal(zeros, ~masks_of(training.network)[f"{path}.weight"])
        tiles = zeros.unfold(0, rows, rows).unfold(1, columns, columns).flatten(2)
        return torch.equal(tiles.all(2), tiles.any(2))

    assert all(is_made_of(path, 4, 8) for path in heads.input_paths)
    assert is_made_of(neurons.input_paths[0], 1, tiny.WIDTH)
    assert is_made_of(neurons.output_path, tiny.WIDTH, 1)
    assert not is_made_of(heads.output_path, 2, 2)


def test_ignoring_wins_and_keeps_a_sublayer_from_being_cut(targets):
    found = targets(target_scopes=["bert.encoder.layer.0", "classifier"], ignored_scopes=QUERY)
    assert len(found.tiles) == 6
    assert QUERY not in found.tiles
    assert [units.name for units in found.sublayers] == ["bert.encoder.layer.0.intermediate"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([{"mode": "block", "sparse_factors": [12, 8]}], r"is 32 x 32\. \[4, 8\] would"),
        ([{"mode": "fine"}, {"mode": "per_dim", "axis": 0}], "query is under two rules"),
    ],
)
def test_rules_that_cannot_hold_are_refused(targets, rules, message):
    with pytest.raises(UserError, match=message):
        targets(sparse_structure_by_scopes=[rule | {"target_scopes": QUERY} for rule in rules])
