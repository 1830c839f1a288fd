"""Padding inside the IR and static shapes change a model's speed, and none of its answers."""

import re

import numpy as np
import pytest
import tiny
import torch
import transformers
from running import runtime_logits

from runner.backends.tracing import trace_to_ir
from runner.core.errors import UserError
from runner.plugins import Conversion
from runner.report.card import write_card
from runner.runtime import padding, static_shapes
from runner.runtime.openvino import EXACT, Runtime, read_ir
from runner.runtime.padding_mask import masks_only_padding, simplify_mask
from runner.runtime.static_shapes import StaticRuntime, static_lengths

HEADS = {
    "text-classification": transformers.AutoModelForSequenceClassification,
    "token-classification": transformers.AutoModelForTokenClassification,
    "question-answering": transformers.AutoModelForQuestionAnswering,
}
SLOW = pytest.mark.slow


def rows(count, length):
    ids = np.random.default_rng(length).integers(5, len(tiny.VOCABULARY), (count, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


@pytest.mark.parametrize(
    ("family", "task"),
    [
        *zip(["bert", "roberta", "distilbert"], HEADS, strict=True),
        *(
            pytest.param(family, "token-classification", marks=SLOW)
            for family in ("deberta-v2", "electra", "modernbert", "mpnet", "xlm-roberta")
        ),
    ],
)
def test_padded_and_static_models_answer_as_the_dynamic_one(family, task, tmp_path):
    special = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2)
    torch.manual_seed(0)
    network = HEADS[task].from_config(tiny.config(family, initializer_range=0.2, **special)).eval()
    example = rows(2, 16)
    example["attention_mask"][1, 9:] = 0
    conversion = Conversion(task, example, has_length=True, device="cpu", trust_remote_code=False)
    trace_to_ir(network, conversion, tmp_path)
    dynamic, ir = Runtime(read_ir(tmp_path), EXACT), read_ir(tmp_path)
    names = [port.get_names() for port in ir.outputs]
    if masks_only_padding(network.config.to_dict()):
        operations = len(ir.get_ops())
        assert simplify_mask(ir)
        assert len(ir.get_ops()) < operations - 20
    padding.pad_single_rows(ir, 20)
    assert [port.get_names() for port in ir.outputs] == names
    padded, static = Runtime(ir, EXACT), StaticRuntime(ir, EXACT)
    static.compile_for([8, 16])
    static.keep_to_few_lengths(network.config.to_dict())
    for shape in [(1, 3), (1, 8), (1, 11), (1, 19), (1, 25), (1, 127), (3, 6)]:
        expected = runtime_logits(dynamic, rows(*shape))
        for runtime in (padded, static):
            np.testing.assert_allclose(runtime_logits(runtime, rows(*shape)), expected, atol=1e-4)


def computed_tokens(ir, shape):
    ir.reshape({port.any_name: shape for port in ir.inputs})
    return next(op for op in ir.get_ordered_ops() if op.get_type_name() == "MVN").shape[1]


def test_a_job_pads_only_short_single_rows_and_its_card_shows_static_shapes(
    run_job, configure, tiny_overrides, monkeypatch
):
    own = ("algorithm=none", "export.min_length=24", "runtime.precision=f32")
    job = run_job(*own, "benchmark.enabled=true", "benchmark.serving=true")
    model = job.folder / "model"
    shapes = ([1, 5], [1, 30], [2, 5])
    assert [computed_tokens(read_ir(model), shape) for shape in shapes] == [24, 30, 5]
    assert computed_tokens(padding.for_one_row(read_ir(model), 8), [1, 8]) == 8
    assert job.metrics["agreement"] == 1
    assert job.metrics["static_latency_ms"] > 0

    job.result.metrics["static_speedup"] = 2  # the card recommends only a clear gain
    write_card(job.result, configure(*tiny_overrides, *own))
    monkeypatch.chdir(model)
    dynamic, static = re.findall(r"```python\n(.*?)\n```", (model / "README.md").read_text(), re.S)
    exec(dynamic, usual := {})
    exec(static, compiled := {})
    np.testing.assert_allclose(compiled["run"]("A good film.")[0], usual["logits"], atol=1e-4)

    ir, config = read_ir(model), {"model_type": "bert", "max_position_embeddings": 34}
    assert list(static_lengths(ir, config, EXACT)) == [8, 16, 24, 32]
    assert not static_lengths(ir, config | {"model_type": "convbert"}, EXACT)
    # The copies are bounded by the memory that one takes, which the file does not tell.
    for megabytes, lengths in ((120, [16, 32]), (150, [32]), (300, [])):
        monkeypatch.setattr(static_shapes, "_memory_of_a_copy", lambda *_, m=megabytes: m * 1e6)
        assert list(static_lengths(ir, config, EXACT)) == lengths


def test_a_length_that_cannot_be_padded_to_is_refused_at_the_start(run_job, family_job):
    with pytest.raises(UserError, match=r"rows are padded up to \d+ tokens"):
        run_job("export.min_length=100")
    with pytest.raises(UserError, match="rows are padded only in bert, "):
        run_job(*family_job("vit"), "export.min_length=16")


@SLOW
@pytest.mark.parametrize(
    "setting",
    [
        "backend=onnx",
        "backend=fx",
        "backend=torch",
        pytest.param("algorithm.linear_as_convolution=true", marks=pytest.mark.crashes_with_amx),
    ],
)
def test_every_form_of_int8_takes_padding_and_static_shapes(run_job, setting):
    job = run_job(
        "algorithm=quantization",
        setting,
        "export.min_length=auto",
        "benchmark.enabled=true",
        "benchmark.serving=true",
    )
    assert job.result.environment["min_length"] % 8 == 0
    assert job.metrics["agreement"] > 0.95
    assert job.metrics["static_latency_ms"] > 0
