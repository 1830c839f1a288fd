"""Llama has no biases, and its attention states the size of a head, not the number of heads."""

import copy

import pytest
import tiny
import torch
from running import bare_classifier

from runner.algorithms.refit_pruning.curvature import measure_curvatures
from runner.algorithms.refit_pruning.refit import rank_units, refit
from runner.core.errors import UnsupportedError
from runner.networks.masks import masks_of
from runner.networks.store import load_network, save_network
from runner.networks.surgery import find_units

pytestmark = pytest.mark.usefixtures("outside_plugin")
TOKENS = torch.randint(
    5, len(tiny.VOCABULARY), (200, 12), generator=torch.Generator().manual_seed(0)
)


def logits(network):
    with torch.no_grad():
        return network(input_ids=TOKENS[:40], use_cache=False).logits


@pytest.mark.parametrize("number", [2, 3], ids=["attention", "feed-forward"])
def test_a_dropped_sublayer_adds_nothing_and_is_saved_so(tmp_path, number):
    dropped = tiny.classifier("llama")
    zeroed = copy.deepcopy(dropped)
    find_units(zeroed)[number].output.weight.data.zero_()
    units = find_units(dropped)[number]
    assert not torch.allclose(logits(dropped), logits(zeroed), atol=1e-2)
    units.keep([], None)
    torch.testing.assert_close(logits(dropped), logits(zeroed))

    masks_of(dropped).update(units.masks())
    assert set(masks_of(dropped)) <= set(zeroed.state_dict())
    save_network(dropped, tmp_path)
    torch.testing.assert_close(logits(load_network(tmp_path)), logits(zeroed))


def test_a_refit_makes_up_for_a_repeated_neuron_exactly():
    network = tiny.classifier("llama")
    mlp, units = network.model.layers[0].mlp, find_units(network)[1]
    for linear in (mlp.gate_proj, mlp.up_proj):
        linear.weight.data[9] = linear.weight.data[5]
    expected, plain = logits(network), copy.deepcopy(network)
    task = bare_classifier()
    (curvature,) = measure_curvatures(network, task, [units], [{"input_ids": TOKENS[40:]}])
    assert {5, 9} & set(rank_units(units, curvature).best_first[-8:])
    others = [position for position in range(units.count) if position != 9]
    refit(units, curvature, others)
    for one in (units, find_units(plain)[1]):
        one.keep(others, None)
    error, plain_error = ((logits(one) - expected).square().mean() for one in (network, plain))
    assert error < 0.05 * plain_error


def test_grouped_attention_is_refused_and_not_cut_wrongly():
    with pytest.raises(UnsupportedError, match="differ in width"):
        find_units(tiny.classifier("llama", num_key_value_heads=2))
