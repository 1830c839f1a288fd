"""These fail when NNCF moves what we use. test_qat.py covers `activation_modes`."""

import nncf
import pytest
import tiny
import torch
from nncf.torch.quantization import quantize_functions
from nncf.torch.quantization.reference import ReferenceBackendType, ReferenceQuantize

from runner.networks import fake_quantize, nncf_internals, quantizers


@pytest.mark.parametrize("shape", [(1, 1), (6, 1)])
@pytest.mark.parametrize(("level_low", "level_high"), [(0, 255), (-127, 127), (-63, 63)])
def test_our_kernels_compute_what_nncfs_do(shape, level_low, level_high):
    torch.manual_seed(0)
    values, gradient = torch.randn(2, 6, 50)
    levels, step = level_high - level_low + 1, (torch.rand(shape) + 1) / 127
    low, width = step * (level_low or -40), step * (levels - 1)
    reference = ReferenceQuantize(ReferenceBackendType.TORCH)
    forward = (values, low, width, levels)
    torch.testing.assert_close(fake_quantize.forward(*forward), reference.forward(*forward))
    backward = (gradient, *forward, level_low, level_high)
    for ours, theirs in zip(
        fake_quantize.backward(*backward), reference.backward(*backward), strict=True
    ):
        torch.testing.assert_close(ours, theirs.reshape(ours.shape), atol=1e-4, rtol=1e-4)


def test_nncf_calls_our_kernels_and_not_its_compiler():
    nncf_internals.use_plain_kernels()
    kernels = quantize_functions.QuantizeSymmetric.forward.__globals__["QuantizedFunctionsCPU"]
    assert kernels.get("Quantize_backward") is fake_quantize.backward


def test_traced_calls_have_the_names_under_which_nncf_stores_quantizers():
    nncf_internals.use_plain_kernels()
    network, inputs = tiny.classifier(), tiny.inputs("bert")
    query = network.bert.encoder.layer[-1].attention.self.query
    (node,) = (n for module, _, n in nncf_internals.trace_calls(network, inputs) if module is query)

    def places(*ignored):
        scope = nncf.IgnoredScope(names=list(ignored))
        quantized = nncf.quantize(network, nncf.Dataset([inputs]), ignored_scope=scope)
        return {
            nncf_internals.locate(e[quantizers.PLACES][0]) for e in quantizers.describe(quantized)
        }

    assert (node, 1) in places() - places(node)
