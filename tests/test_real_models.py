import functools
import os
from pathlib import Path

import openvino
import pytest
import timm
import tiny
import torch
import torchvision
from PIL import Image

import runner
from runner.checkpoints.vision import torchvision_source
from runner.runtime.openvino import read_ir

pytestmark = pytest.mark.slow

BACKENDS = ["openvino", "torch", "onnx", "fx"]


def data(name):
    folder = Path(os.environ.get("DATA", "data")) / name
    if not folder.is_dir():
        pytest.skip(f"set DATA to a folder that has {name}/")
    return f"data.path={folder}"


def training_pictures(name):
    """Batch norm that is fitted to noise blows real pictures up, and rounding errors with them."""
    folder = Path(data("imagenet-sample").partition("=")[2]) / "train"
    prepare = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    files = sorted(folder.glob("*/*"))[: 64 if "mobilenet" in name else 2]
    return torch.stack([prepare(Image.open(file).convert("RGB")) for file in files])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    output = tmp_path_factory.mktemp("outputs")
    return lambda *overrides: runner.run([*overrides, f"output_dir={output}"])


@pytest.fixture(scope="module")
def torchvision_weights(tmp_path_factory):
    """No override where the pretrained weights download, and else a file to stand in for them."""

    @functools.cache
    def overrides(name):
        try:
            torchvision_source.download(torchvision_source.describe(name)[1], name)
            return ()
        except runner.UserError:
            if name == "resnet18":
                network = timm.create_model("resnet18.a1_in1k", pretrained=True)
            else:
                network = tiny.seeded(torchvision.models.get_model(name), training_pictures(name))
        file = tmp_path_factory.mktemp(name) / "weights.pth"
        torch.save(network.state_dict(), file)
        return (f"model.weights={file}",)

    return overrides


def test_distilbert_in_int8_on_sst2(run):
    job = ["model=distilbert", "algorithm=quantization", "runtime.precision=f32"]
    metrics = run(*job, data("sst2")).metrics
    assert metrics["baseline_accuracy"] == 790 / 872
    assert metrics["accuracy_drop"] <= 0.01
    assert metrics["baseline_size_mb"] == pytest.approx(267.8, rel=0.005)
    assert metrics["size_mb"] == pytest.approx(67.6, rel=0.01)


def test_the_demo_makes_bert_smaller(run):
    result = run("model=bert", "algorithm=movement_sparsity")
    assert result.metrics["size_mb"] <= 0.5 * result.metrics["baseline_size_mb"]
    assert result.metrics["accuracy_drop"] <= 0.02
    assert result.warnings == []


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "vit_b_16", "swin_v2_s"])
def test_torchvision_models_are_quantized_and_exported(run, torchvision_weights, name, backend):
    few_rows = ("data.max_eval=16", "calibration.samples=16", "benchmark.enabled=false")
    weights = torchvision_weights(name)
    result = run(
        *(f"model=torchvision_{name}", *weights, f"backend={backend}"),
        *("algorithm=quantization", data("imagenet-sample"), *few_rows),
    )
    assert result.metrics["num_fake_quantize"] > 0
    assert result.metrics["compression_ratio"] > 2  # MobileNet's squeeze layers stay float
    # Against torchvision's own float network, through plain OpenVINO.
    network = torchvision.models.get_model(name, weights=None if weights else "DEFAULT").eval()
    if weights:
        network.load_state_dict(torch.load(weights[0].partition("=")[2]))
    pictures = training_pictures(name)[:2]
    with torch.no_grad():
        expected = network(pictures).flatten()
    found = openvino.compile_model(result.folder / "model/openvino_model.xml")(pictures.numpy())[0]
    assert torch.corrcoef(torch.stack([expected, torch.tensor(found).flatten()]))[0, 1] > 0.9
    assert read_ir(result.folder / "model").input().get_partial_shape()[0].is_dynamic
