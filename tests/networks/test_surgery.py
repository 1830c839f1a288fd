import copy
import re

import pytest
import tiny
import torch

from runner.networks.store import count_parameters, load_network, save_network
from runner.networks.surgery import find_units

BLOCKS = 3
# Attention, then feed-forward, for each of three blocks.
CUTS = {
    "some": [[0, 3], range(0, 64, 3), [2], [5], range(4), range(1, 64)],
    "emptied": [[1, 2], [], [], range(9), [3], []],
    "last block gone": [[0], range(30), [1, 3], range(64), [], []],
}


def masked(network, cut):
    """Zeroes by parameter name, with no help from the code under test."""
    result = copy.deepcopy(network)
    linears = [
        module
        for name, module in result.named_modules()
        if re.search(r"\.layers?\.", name)
        and isinstance(module, torch.nn.Linear)
        and "downsample" not in name
    ]
    for block in range(BLOCKS):
        *projections, out, up, down = linears[6 * block : 6 * block + 6]
        heads = torch.tensor([head in cut[2 * block] for head in range(tiny.HEADS)])
        heads = heads.repeat_interleave(out.in_features // tiny.HEADS)
        neurons = torch.tensor([neuron in cut[2 * block + 1] for neuron in range(up.out_features)])
        with torch.no_grad():
            for linear, mask in [*((linear, heads) for linear in projections), (up, neurons)]:
                linear.weight *= mask[:, None]
                linear.bias *= mask
            out.weight *= heads
            down.weight *= neurons
    return result


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
@pytest.mark.parametrize("family", [*tiny.FAMILIES, "xlm-roberta"])
def test_a_shrunk_models_logits_equal_the_masked_models(family, cut, tmp_path):
    network, inputs = tiny.classifier(family, layers=BLOCKS), tiny.inputs(family)
    reference = masked(network, cut)
    dense, expected = network(**inputs).logits, reference(**inputs).logits
    assert (dense - expected).abs().max() > 0.1

    masks = {}
    for units, kept in zip(find_units(network), cut, strict=True):
        units.keep(list(kept), optimizer=None)
        masks |= units.masks()
    torch.testing.assert_close(network(**inputs).logits, expected, atol=2e-5, rtol=0)
    assert len(masks) == 12 * BLOCKS
    for name, mask in masks.items():
        assert torch.equal(mask, reference.get_parameter(name) != 0), name
    gone = sum(int((~mask).sum()) for mask in masks.values())
    if family == "swin":  # a head has a bias for each of 7 x 7 relative positions
        gone += 49 * sum(tiny.HEADS - len(heads) for heads in cut[::2])
    assert count_parameters(network) == count_parameters(reference) - gone

    save_network(network, tmp_path)
    torch.testing.assert_close(load_network(tmp_path)(**inputs).logits, expected, atol=2e-5, rtol=0)


def test_cuts_add_up_and_the_optimizer_follows_them():
    network = tiny.classifier()
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    neurons, linear = find_units(network)[1], network.bert.encoder.layer[0].intermediate.dense

    def step():
        network(**tiny.inputs("bert")).logits.square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    momentum = optimizer.state[linear.weight]["exp_avg"].clone()
    neurons.keep([1, 5, 7, 9], optimizer)
    neurons.keep([1, 3], optimizer)
    assert neurons.kept == [5, 9]
    assert torch.equal(optimizer.state[linear.weight]["exp_avg"], momentum[[5, 9]])
    before = linear.weight.detach().clone()
    step()
    assert not torch.equal(linear.weight, before)
