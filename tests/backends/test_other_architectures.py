"""Models that optimum-intel cannot export, and files that must load with default options."""

import numpy as np
import onnxruntime
import pytest
import timm
import tiny
import torch
import transformers
from openvino import opset13
from optimum.intel import OVModelForImageClassification, OVModelForSequenceClassification

from runner import RunnerError
from runner.algorithms.quantization import Quantization
from runner.backends import onnx
from runner.core.errors import UnsupportedError

QUICK = ("calibration.samples=10", "benchmark.enabled=false", "runtime.precision=f32")
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TOKENS = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2)
SHAPES = {
    "dinov2": SIZES | {"num_hidden_layers": 1, "image_size": tiny.SIDE, "patch_size": 8},
    "swinv2": {"image_size": tiny.SIDE, "embed_dim": 16, "window_size": 4}
    | {"depths": [2, 1], "num_heads": [2, 2], "pretrained_window_sizes": [0, 0]},
    "convnextv2": {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "modernbert": SIZES
    | TOKENS
    | {"vocab_size": len(tiny.VOCABULARY), "pad_token_id": 0, "local_attention": 8}
    | {"intermediate_size": 64, "max_position_embeddings": 128},
}


@pytest.mark.parametrize("family", SHAPES)
def test_it_is_exported_and_loads_in_optimum(run_job, pictures_folder, tmp_path, family):
    labels = {"id2label": dict(enumerate(tiny.CLASSES)), "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(family, **SHAPES[family], **labels)
    if family == "modernbert":
        auto, loader = (
            transformers.AutoModelForSequenceClassification,
            OVModelForSequenceClassification,
        )
        data, inputs = (), tiny.inputs("bert", length=40)
    else:
        auto, loader = transformers.AutoModelForImageClassification, OVModelForImageClassification
        data, inputs = (f"data.path={pictures_folder}",), tiny.inputs("vit")
    torch.manual_seed(0)
    network = auto.from_config(config).eval()
    job = (f"model.id={tiny.save(network, tmp_path)}", *data, *QUICK)
    delivered = run_job(*job, "algorithm=none", last_stage="export").folder / "model"
    found = loader.from_pretrained(delivered, ov_config={"INFERENCE_PRECISION_HINT": "f32"})
    torch.testing.assert_close(found(**inputs).logits, network(**inputs).logits, atol=1e-4, rtol=0)
    assert (
        run_job(*job, "algorithm=quantization", last_stage="export").metrics["num_int8_layers"] > 4
    )


@pytest.mark.parametrize("dry_run", [True, False])
def test_a_model_that_cannot_be_exported_is_refused_before_its_fine_tune(
    run_job, tmp_path, dry_run
):
    """Reformer pads its input in Python, which a trace cannot follow."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 16}
    config = transformers.ReformerConfig(
        vocab_size=len(tiny.VOCABULARY),
        attn_layers=["local"],
        axial_pos_embds=False,
        local_attn_chunk_length=8,
        max_position_embeddings=128,
        **sizes,
    )
    model = tiny.save(transformers.ReformerModel(config), tmp_path / "model")
    with pytest.raises(UnsupportedError, match=r"reformer model.*Choose another model"):
        run_job(f"model.id={model}", f"cache.dir={tmp_path / 'cache'}", f"dry_run={dry_run}")
    assert not list(tmp_path.glob("cache/baseline*"))


@pytest.fixture(scope="module")
def mobilenet_job(pictures_folder, tmp_path_factory):
    """Its head has a signed activation before a reshape, on which ONNX Runtime trips."""
    folder, weights = (
        tmp_path_factory.mktemp("mobilenet"),
        {"input_size": (3, tiny.SIDE, tiny.SIDE)},
    )
    network = timm.create_model("lcnet_035", num_classes=2, pretrained_cfg_overlay=weights)
    timm.models._hub.save_for_hf(
        tiny.seeded(network), str(folder), {"label_names": tiny.CLASSES}, None, True
    )
    recipe = ("algorithm=quantization", "backend=onnx", "gate.export_tolerance=10")
    return (f"model.id={folder}", f"data.path={pictures_folder}", *recipe, *QUICK)


def test_onnx_runtime_opens_an_int8_file_with_its_default_options(run_job, mobilenet_job):
    file = run_job(*mobilenet_job, last_stage="export").folder / "onnx/model.onnx"
    pixels = {"pixel_values": tiny.inputs("vit")["pixel_values"].numpy()}
    (logits,) = onnxruntime.InferenceSession(file).run(None, pixels)
    assert logits.shape == (3, 2)
    assert np.isfinite(logits).all()


def test_a_file_that_its_runtime_refuses_fails_the_job(run_job, mobilenet_job, monkeypatch):
    monkeypatch.setattr(onnx, "_make_activations_unsigned", lambda model: None)
    with pytest.raises(RunnerError, match="does not run with its runtime's default options"):
        run_job(*mobilenet_job, "calibration.samples=11")


def test_a_rewrite_that_changes_the_logits_is_not_delivered(run_job, monkeypatch):
    def negate(algorithm, ir):
        (port,) = ir.get_result().inputs()
        port.replace_source_output(opset13.negative(port.get_source_output()).output(0))
        return True

    monkeypatch.setattr(Quantization, "optimize_ir", negate)
    job = run_job("algorithm=quantization", *QUICK)
    assert "without that rewrite" in job.report.warnings
    assert job.metrics["agreement"] > 0.9
