from collections import Counter

import numpy as np
import pytest
import tiny

from runner.algorithms.quantization.convolutions import linears_to_convolutions
from runner.measure.parity import Gap, probes
from runner.measure.runtime import EXACT, Runtime, read_ir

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


def test_the_overflow_fix_keeps_weights_to_seven_bits(plain, run_job):
    assert largest_int8(plain) <= 64
    assert largest_int8(run_job(*PLAIN, "algorithm.overflow_fix=false")) >= 127


def test_the_switches_for_cpus_without_vnni_change_the_graph(plain, run_job):
    tuned = run_job("algorithm.linear_as_convolution=true", "algorithm.float_attention=true")
    assert op_types(tuned)["Convolution"] == 6 * tiny.LAYERS
    assert tuned.metrics["num_int8_layers"] == LINEARS + EMBEDDINGS
    # The query's and the key's.
    assert (
        tuned.metrics["num_fake_quantize"] == plain.metrics["num_fake_quantize"] - 2 * tiny.LAYERS
    )
    assert tuned.metrics["agreement"] > 0.95


def test_convolutions_compute_what_the_linear_layers_did(run_job, classifier_folder, open_task):
    outcome = run_job(*PLAIN, "algorithm.overflow_fix=true", f"model.id={classifier_folder}")
    model, batches = read_ir(outcome.folder / "model"), probes(open_task())
    expected = list(map(Runtime(model, EXACT).logits, batches))
    linears_to_convolutions(model)
    found = list(map(Runtime(model, EXACT).logits, batches))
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
    changed = run_job(*PLAIN, "algorithm.overflow_fix=true", f"algorithm.{setting}")
    assert changed.metrics["eval_loss"] != plain.metrics["eval_loss"]


def test_calibration_on_one_row_is_flagged(run_job):
    assert "Calibration has only 1 row" in run_job("calibration.samples=1").report.warnings
