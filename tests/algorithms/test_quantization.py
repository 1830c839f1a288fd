from collections import Counter
from functools import partial

import nncf
import numpy as np
import pytest
import tiny
import torch
from running import runtime_logits

from runner import UserError
from runner.algorithms.quantization.fx_repairs import repaired
from runner.algorithms.quantization.overflow import only_the_first_layer_is_at_risk
from runner.checkpoints.vision import torchvision_source
from runner.checkpoints.vision.classifier import build
from runner.measure.parity import Gap, Probes
from runner.networks.operations import list_operations
from runner.quantization.convolutions import linears_to_convolutions
from runner.runtime.openvino import EXACT, Runtime, read_ir

LINEARS = 6 * tiny.LAYERS + 2  # with the pooler and the head
EMBEDDINGS = 3
PLAIN = ("algorithm.linear_as_convolution=false", "algorithm.float_attention=false")


def op_types(outcome):
    return Counter(op.get_type_name() for op in read_ir(outcome.folder / "model").get_ops())


def largest_int8(outcome):
    """Of the square layers' weights: embeddings are not summed, so they need no fix."""
    return max(
        int(np.abs(op.get_data().astype(int)).max())
        for op in read_ir(outcome.folder / "model").get_ops()
        if op.get_type_name() == "Constant"
        and op.get_element_type().get_type_name() == "i8"
        and list(op.get_output_shape(0))[:2] == [tiny.WIDTH, tiny.WIDTH]
    )


@pytest.fixture(scope="module")
def plain(run_job):
    return run_job(*PLAIN, "algorithm.overflow_fix=true")


def test_every_layer_has_int8_weights(plain):
    assert plain.metrics["num_int8"] == plain.metrics["num_int8_layers"] == LINEARS + EMBEDDINGS
    assert plain.metrics["agreement"] > 0.95
    assert op_types(plain)["Convolution"] == 0


def test_a_large_vocabulary_gets_four_bits_unless_the_user_asks_for_eight(run_job, tmp_path):
    multilingual = tiny.save(tiny.classifier(layers=1, vocab_size=100_000), tmp_path)
    small, large = (
        run_job(f"model.id={multilingual}", f"algorithm.embedding_bits={bits}", may_fail=True)
        for bits in ("auto", 8)
    )
    assert (small.metrics["num_int4_layers"], large.metrics["num_int4_layers"]) == (1, 0)
    assert small.metrics["size_mb"] < 0.65 * large.metrics["size_mb"]
    assert any("embedding_bits=8" in text for text in small.report.all("note", "text"))


def test_the_overflow_fix_keeps_weights_to_seven_bits(plain, run_job):
    assert largest_int8(plain) <= 64
    assert largest_int8(run_job(*PLAIN, "algorithm.overflow_fix=false", last_stage="export")) >= 127


@pytest.mark.crashes_with_amx
def test_the_switches_for_cpus_without_vnni_change_the_graph(plain, run_job):
    tuned = run_job("algorithm.linear_as_convolution=true", "algorithm.float_attention=true")
    assert op_types(tuned)["Convolution"] == 6 * tiny.LAYERS
    assert tuned.metrics["num_int8_layers"] == LINEARS + EMBEDDINGS
    # The query's and the key's.
    assert (
        tuned.metrics["num_fake_quantize"] == plain.metrics["num_fake_quantize"] - 2 * tiny.LAYERS
    )
    assert tuned.metrics["agreement"] > 0.95


@pytest.mark.crashes_with_amx
def test_convolutions_compute_what_the_linear_layers_did(run_job, classifier_folder, open_model):
    outcome = run_job(
        *PLAIN, "algorithm.overflow_fix=true", f"model.id={classifier_folder}", last_stage="export"
    )
    model, batches = read_ir(outcome.folder / "model"), Probes(open_model()).batches
    expected = list(map(partial(runtime_logits, Runtime(model, EXACT)), batches))
    linears_to_convolutions(model)
    found = list(map(partial(runtime_logits, Runtime(model, EXACT)), batches))
    # A value on the edge of an int8 step may round the other way, which moves a few rows.
    differences = np.abs(np.concatenate(expected) - np.concatenate(found))
    assert np.median(differences) < 1e-4
    assert Gap.between(expected, found).relative < 0.1


@pytest.mark.parametrize(
    "setting",
    [
        "preset=performance",
        "range_estimator=percentile",
        "smooth_quant=false",
        "bias_correction=false",
    ],
)
def test_each_setting_reaches_nncf(plain, run_job, setting):
    changed = run_job(
        *PLAIN, "algorithm.overflow_fix=true", f"algorithm.{setting}", last_stage="export"
    )
    weights = [(job.folder / "model/openvino_model.bin").read_bytes() for job in (plain, changed)]
    assert weights[0] != weights[1]


def test_calibration_on_one_row_is_flagged(run_job):
    assert (
        "Calibration has only 1 row"
        in run_job("calibration.samples=1", last_stage="compress").report.warnings
    )


def test_a_misspelt_scope_is_refused(run_job):
    with pytest.raises(UserError, match=r"nearest names are: bert\.pooler"):
        run_job("algorithm.ignored_scopes=bert.poler")


@pytest.mark.parametrize(
    ("name", "first_only"), [("resnet18", True), ("mobilenet_v3_small", False)]
)
def test_only_signed_inputs_need_the_overflow_fix(open_model, family_job, name, first_only):
    opened = open_model(*family_job("resnet"))
    network = build(torchvision_source.describe(name)[0])
    inputs, operations = (
        opened.predictor.synthetic_inputs(2, 1, padded=False),
        list_operations(network, opened.predictor),
    )
    assert only_the_first_layer_is_at_risk(network, operations, inputs) == first_only


def test_a_quantized_fx_graph_with_a_range_for_each_channel_computes_right():
    torch.manual_seed(0)
    depthwise = torch.nn.Conv2d(4, 4, 3, groups=4)
    network, pixels = (
        torch.nn.Sequential(torch.nn.Tanh(), depthwise).eval(),
        torch.randn(2, 4, 8, 8),
    )
    with torch.no_grad():
        graph = torch.export.export(network, (pixels,)).module(check_guards=False)
        mixed = nncf.QuantizationPreset.MIXED
        quantized = nncf.quantize(graph, nncf.Dataset([pixels]), preset=mixed)
        assert (quantized(pixels) - network(pixels)).abs().max() > 0.5, "NNCF no longer needs this"
        assert (repaired(quantized, [])(pixels) - network(pixels)).abs().max() < 0.05
