"""The default int8 model is right on every x86 CPU, whichever CPU made it."""

import os
import platform
import subprocess
import sys

import numpy as np
import openvino as ov
import pytest
import tiny
from openvino import opset13 as ops
from running import ideal_logits

from runner.core import hardware
from runner.measure.saturation import can_saturate, int8_convolutions
from runner.quantization.algorithm import QuantizationSettings, Switches
from runner.quantization.tables import look_up_before_scaling
from runner.report import summary
from runner.runtime.openvino import read_ir

RUN_ELSEWHERE = """
import sys, numpy, openvino
model = openvino.compile_model(sys.argv[1], "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
ids = numpy.load("ids.npy")
inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
numpy.save("logits.npy", model(inputs)[0])
"""


@pytest.mark.parametrize("lacks_vnni", [False, True])
def test_only_a_model_for_this_cpu_depends_on_the_cpu_that_made_it(monkeypatch, lacks_vnni):
    monkeypatch.setattr(hardware, "cpu_is_x86_without_vnni", lambda: lacks_vnni)
    settings = QuantizationSettings()
    safe = Switches(overflow_fix=True, linear_as_convolution=False, float_attention=True)
    assert settings.for_cpu("any").switches() == safe
    assert settings.for_cpu("this").switches() == Switches(*[lacks_vnni] * 3)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")
def test_the_default_model_gives_the_right_logits_without_vnni(
    run_job, classifier_folder, tmp_path
):
    def error_with_avx2(*overrides):
        model = (
            run_job(f"model.id={classifier_folder}", *overrides, last_stage="export").folder
            / "model"
        )
        program = [sys.executable, "-c", RUN_ELSEWHERE, model / "openvino_model.xml"]
        without_vnni = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
        subprocess.run(program, cwd=tmp_path, env=without_vnni, check=True)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        (expected,) = ideal_logits(read_ir(model), [inputs])
        return np.median(abs(np.load(tmp_path / "logits.npy") - expected))

    ids = np.random.default_rng(0).integers(5, len(tiny.VOCABULARY), (64, 12))
    np.save(tmp_path / "ids.npy", ids)
    assert error_with_avx2() < 1e-4
    assert error_with_avx2("algorithm.overflow_fix=false") > 1e-2


@pytest.mark.parametrize("algorithm", ["quantization", "qat"])
def test_the_default_model_has_no_sum_that_saturates_and_no_convolution(run_job, algorithm):
    job = run_job(f"algorithm={algorithm}", "train.epochs=1")
    model = read_ir(job.folder / "model")
    assert (can_saturate(model), int8_convolutions(model)) == (False, [])
    assert job.result.warning_codes == []


def test_settings_that_saturate_are_named(run_job):
    assert (
        "int8_saturation"
        in run_job("algorithm.overflow_fix=false", last_stage="export").result.warning_codes
    )


def test_the_summary_says_what_tuning_for_this_cpu_would_gain(run_job, configure):
    result = run_job("benchmark.enabled=true").result
    assert result.metrics["this_cpu_speedup"] > 0
    result.metrics["this_cpu_speedup"] = 1.25
    sentence = "With export.cpu=this, it would be about 1.25x as fast here."
    assert sentence in " ".join(summary.notes(result, configure()))


def test_a_model_for_this_cpu_is_not_taken_from_the_cache_of_the_default(run_job, monkeypatch):
    monkeypatch.setattr(hardware, "cpu_is_x86_without_vnni", lambda: False)
    default, tuned = run_job(), run_job("export.cpu=this")
    assert [can_saturate(read_ir(job.folder / "model")) for job in (default, tuned)] == [
        False,
        True,
    ]
    assert "sums can saturate" in (tuned.folder / "model/README.md").read_text()


def test_convolutions_on_small_feature_maps_do_not_run_on_int8_kernels(run_job, family_job):
    model = read_ir(run_job(*family_job("resnet"), last_stage="export").folder / "model")
    compiled = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    is_int8 = {}
    for op in compiled.get_runtime_model().get_ops():
        if op.get_rt_info()["layerType"].astype(str) == "Convolution":
            side = op.get_output_partial_shape(0)[2].get_length()
            precision = op.get_rt_info()["runtimePrecision"].astype(str)
            is_int8.setdefault(side, set()).add(precision in ("u8", "i8"))
    assert is_int8[1] == is_int8[2] == {False}
    assert is_int8[4] == is_int8[8] == {True}


@pytest.mark.parametrize("scales", [(50, 1), (1, 8), ()], ids=["rows", "columns", "one"])
def test_looking_rows_up_before_scaling_them_gives_the_same_values(scales):
    generator = np.random.default_rng(0)
    table = generator.integers(0, 256, (50, 8), np.uint8)
    zero, scale = (generator.uniform(1, 9, scales) for _ in range(2))
    zero, scale = np.asarray(zero, np.float32), np.asarray(scale, np.float32)
    scaled = ops.multiply(ops.subtract(ops.convert(ops.constant(table), "f32"), zero), scale)
    ids = ops.parameter([-1, -1], ov.Type.i64)
    model = ov.Model([ops.gather(scaled, ids, np.int64(0))], [ids])
    assert look_up_before_scaling(model) == 1
    rows = generator.integers(0, 50, (2, 5))
    found = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(rows)[0]
    np.testing.assert_allclose(found, ((table - zero) * scale)[rows], rtol=1e-6)


def test_the_table_of_tokens_stays_int8_in_a_static_copy(run_job):
    model = read_ir(run_job(last_stage="export").folder / "model")
    model.reshape({port.any_name: [1, 8] for port in model.inputs})
    compiled = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    tables = [
        op.get_output_element_type(0).get_type_name()
        for op in compiled.get_runtime_model().get_ops()
        if op.get_output_size()
        and list(op.get_output_shape(0)) == [len(tiny.VOCABULARY), tiny.WIDTH]
    ]
    assert tables == ["i8"]
