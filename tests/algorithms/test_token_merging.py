"""Token merging: what one merge computes, its schedule, and the models that jobs deliver."""

import json

import numpy as np
import pytest
import tiny
import torch
import transformers
from running import runtime_logits

import runner
from runner.algorithms.token_merging.schedule import schedule
from runner.core.errors import UnsupportedError, UserError
from runner.networks.calling import forward
from runner.networks.merged_tokens import TokenMerger, merge_tokens
from runner.networks.store import load_network, save_network
from runner.runtime.openvino import EXACT, Runtime, read_ir


def merged_by_loops(states, percent, prefix):
    patches = range(prefix, len(states))
    sources, targets = patches[::2], patches[1::2]

    def similarity(one, other):
        return float(torch.cosine_similarity(states[one], states[other], 0))

    nearest = {one: max(targets, key=lambda other: similarity(one, other)) for one in sources}
    gone = sorted(sources, key=lambda one: -similarity(one, nearest[one]))
    gone = gone[: len(patches) * percent // 100]
    left = [token for token in range(len(states)) if token not in gone]
    groups = [[token, *(one for one in gone if nearest[one] == token)] for token in left]
    return torch.stack([states[group].mean(0) for group in groups])


@pytest.mark.parametrize(("tokens", "percent", "prefix"), [(17, 30, 1), (18, 50, 2), (9, 50, 0)])
def test_the_most_similar_pairs_are_averaged(tokens, percent, prefix):
    states = torch.randn(3, tokens, 8, generator=torch.Generator().manual_seed(0))
    expected = torch.stack([merged_by_loops(row, percent, prefix) for row in states])
    torch.testing.assert_close(TokenMerger(percent, prefix).merge(states), expected)


def test_the_schedule_reaches_its_target_or_says_how_far_it_gets():
    network = transformers.ViTModel(tiny.config("vit", 12))
    assert schedule(0.5, network) == {f"encoder.layer.{number}": 34 for number in (2, 4, 6)}
    with pytest.raises(UserError, match=r"can remove at most 0\.64 of"):
        schedule(0.7, network)


def test_a_saved_network_merges_as_before_and_is_marked_for_earlier_releases(tmp_path):
    network, inputs = tiny.classifier("vit"), tiny.inputs("vit")
    merge_tokens(network, {"vit.encoder.layer.1": 50})
    expected = forward(network, inputs, hidden_states=True)
    assert expected.hidden_states[-1].shape[1] < expected.hidden_states[0].shape[1]
    save_network(network, tmp_path)
    assert torch.equal(forward(load_network(tmp_path), inputs).logits, expected.logits)
    assert json.loads((tmp_path / "structure.json").read_bytes())["format"] == 2


SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("family", "backend"),
    [
        ("vit", "openvino"),
        *(pytest.param(name, "openvino", marks=SLOW) for name in ("deit", "dinov2")),
        *(pytest.param("vit", name, marks=SLOW) for name in ("torch", "onnx")),
    ],
)
def test_the_delivered_model_merges_as_torch_does(
    run_job, family_job, pictures_folder, family, backend
):
    job = run_job(
        family_job(family)[0],
        f"data.path={pictures_folder}",
        f"backend={backend}",
        "algorithm=token_merging",
        "algorithm.token_reduction=0.4",
        "benchmark.enabled=false",
    )
    assert 0.4 <= job.metrics["token_reduction"] < 0.42
    ir, network = read_ir(job.folder / "model"), runner.load(job.folder)
    assert any(op.get_type_name() == "Einsum" for op in ir.get_ops())
    side = ir.input().get_partial_shape()[-1]
    side = side.get_length() if side.is_static else tiny.SIDE
    pixels = torch.randn(3, 3, side, side, generator=torch.Generator().manual_seed(0))
    expected = forward(network, {"pixel_values": pixels}).logits.detach()
    found = runtime_logits(Runtime(ir, EXACT), {"pixel_values": pixels.numpy()})
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_it_combines_with_pruning_distillation_and_int8(run_job, family_job):
    job = run_job(
        *family_job("vit"),
        "algorithm=[token_merging,refit_pruning,distillation,quantization]",
        *("algorithm.token_reduction=0.3", "algorithm.refit_samples=16", "train.batch_size=8"),
        "benchmark.enabled=false",
    )
    assert job.metrics["token_reduction"] >= 0.3
    assert job.metrics["sparsity"] > 0.25
    assert job.metrics["num_int8_layers"] > 4


def test_other_models_and_a_latency_target_are_refused(run_job, family_job):
    with pytest.raises(UnsupportedError, match="Its model types are: dinov2, timm_vit, vit"):
        run_job(*family_job("swin"), "algorithm=token_merging")
    with pytest.raises(UserError, match=r"Set algorithm\.target_sparsity in place of"):
        run_job("algorithm=[token_merging,refit_pruning]", "algorithm.target_speedup=2")
