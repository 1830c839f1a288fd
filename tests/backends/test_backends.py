"""One recipe on each backend, checked in the files that the job leaves."""

import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tiny
import torch
import transformers
from optimum.intel import OVModelForSequenceClassification
from running import runtime_logits
from safetensors.numpy import load_file

import runner
from runner import RunnerError
from runner.backends import programs
from runner.backends.layer_names import LayerFinder
from runner.core import hardware
from runner.measure.quality import measure_rows
from runner.runtime.openvino import EXACT, Runtime, read_ir

BACKENDS = ["openvino", "torch", "onnx", "fx"]
QUICK = ("algorithm=quantization", "calibration.samples=10", "benchmark.enabled=false")
RESNET_LAYERS = 17
# A batch norm is folded into it, and other layers have its shape.
FOLDED = "layer1.0.conv2"
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def float_weights(outcome):
    layers = ("Convolution", "MatMul")
    ops = [op for op in read_ir(outcome.folder / "model").get_ops() if op.get_type_name() in layers]
    sources = [op.input_value(1).get_node() for op in ops]
    return [op.get_data().copy() for op in sources if op.get_type_name() == "Constant"]


def in_its_own_form(folder, backend, pixels):
    if backend == "onnx":
        session = onnxruntime.InferenceSession(folder / "onnx/model.onnx")
        return session.run(None, {"pixel_values": pixels.numpy()})[0]
    with torch.no_grad():
        if backend == "torch":
            return runner.load(folder)(pixels).numpy()
        return torch.export.load(folder / "fx/model.pt2").module()(pixel_values=pixels).numpy()


@pytest.fixture(scope="module")
def quantize_resnet(run_job, family_job):
    job = (*family_job("resnet"), *QUICK, f"algorithm.ignored_scopes={FOLDED}")
    return lambda *overrides: run_job(*job, *overrides)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_convolutional_network(quantize_resnet, family_job, open_model, backend):
    outcome = quantize_resnet(f"backend={backend}")
    assert outcome.metrics["num_int8_layers"] == RESNET_LAYERS - 1
    assert outcome.metrics["agreement"] > 0.8
    assert not outcome.result.environment["can_saturate"]
    assert outcome.result.environment["float_convolutions"] > 0
    opened = open_model(*family_job("resnet"))
    own = opened.load_network().get_submodule(FOLDED).weight.detach().numpy()
    (left_float,) = float_weights(outcome)
    assert (np.sign(left_float) == np.sign(own)).all()

    pixels = torch.from_numpy(opened.predictor.collate(opened.eval_examples[:3])["pixel_values"])
    logits = runtime_logits(
        Runtime(read_ir(outcome.folder / "model"), EXACT), {"pixel_values": pixels}
    )
    assert logits.shape == (3, 2)
    folders = {path.name for path in outcome.folder.iterdir() if path.is_dir()}
    assert folders == {"model", backend} - {"openvino"}
    if backend != "openvino":
        found = in_its_own_form(outcome.folder, backend, pixels)
        assert np.abs(found - logits).max() < 0.1 * np.abs(logits).max()
        with torch.no_grad():
            assert np.abs(found - opened.load_network()(pixels).numpy()).max() > 1e-4  # not float


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_transformer(run_job, family_job, tmp_path_factory, backend):
    scopes = "algorithm.ignored_scopes=[bert.encoder.layer.1.*]"
    rewrites = not hardware.cpu_has_amx()  # where OpenVINO can crash on the result
    switch = f"algorithm.linear_as_convolution={rewrites}"
    outcome = run_job(
        *family_job("bert"), *QUICK, f"backend={backend}", scopes, switch, last_stage="export"
    )
    assert not outcome.result.environment["can_saturate"]
    blocks = tiny.LAYERS - 1
    # The pooler, the head and three embeddings.
    assert outcome.metrics["num_int8_layers"] == 6 * blocks + 5
    # Were it not known for a transformer, its additions and norms would have quantizers too.
    assert outcome.metrics["num_fake_quantize"] == 4 * blocks + 2
    ops = read_ir(outcome.folder / "model").get_ops()
    assert sum(op.get_type_name() == "Convolution" for op in ops) == 6 * blocks * rewrites
    own = tiny.classifier().bert.encoder.layer[1].intermediate.dense.weight.detach().numpy()
    layouts = [w for weight in float_weights(outcome) for w in (weight, weight.T)]
    assert any(w.shape == own.shape and (np.sign(w) == np.sign(own)).all() for w in layouts)

    paths = (tmp_path_factory.getbasetemp().parent, Path(transformers.__file__).parent)
    for file in (*outcome.folder.glob("model/*"), *outcome.folder.glob("onnx/*")):
        assert not any(bytes(path) in file.read_bytes() for path in paths), file

    model = OVModelForSequenceClassification.from_pretrained(outcome.folder / "model")
    for batch_size, length in [(1, 5), (3, 40)]:
        assert model(**tiny.inputs("bert", batch_size, length)).logits.shape == (batch_size, 2)


def test_onnx_runtime_scores_and_times_the_onnx_file(quantize_resnet, family_job, open_model):
    outcome = quantize_resnet(
        "backend=onnx", "runtime.engine=onnxruntime", "benchmark.enabled=true"
    )
    assert "baseline_logits" not in outcome.report.reused
    assert outcome.metrics["latency_ms"] > 0
    opened = open_model(*family_job("resnet"))
    pixels = torch.from_numpy(opened.predictor.collate(opened.eval_examples)["pixel_values"])
    expected = measure_rows(
        opened.task, in_its_own_form(outcome.folder, "onnx", pixels), opened.eval_examples
    )
    assert outcome.metrics["eval_loss"] == pytest.approx(expected["loss"], rel=1e-6)


def test_a_trained_model_is_compared_with_the_baseline_on_onnx_runtime(run_job, family_job):
    job = (*family_job("resnet"), "benchmark.enabled=false")
    training = ("algorithm=distillation", "algorithm.alpha=0", "train.batch_size=4")
    trained = run_job(*job, *training, "backend=onnx", "runtime.engine=onnxruntime").metrics
    assert trained["baseline_accuracy"] == run_job(*job, "algorithm=none").metrics["accuracy"]
    assert trained["accuracy"] > trained["baseline_accuracy"]


def test_batch_norm_adapts_on_torch(quantize_resnet):
    plain, adapted = (
        load_file(quantize_resnet("backend=torch", rows).folder / "torch/network.safetensors")
        for rows in ("algorithm.batchnorm_samples=0", "algorithm.batchnorm_samples=8")
    )
    assert not np.allclose(plain["bn1.running_mean"], adapted["bn1.running_mean"])
    assert np.array_equal(plain["fc.weight"], adapted["fc.weight"])


def test_a_layer_is_found_by_its_weights_after_a_fold():
    network = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(3)), torch.nn.ReLU())
    folded = network[1].weight.detach().numpy() * np.linspace(-2, 3, 8)[:, None]
    finder = LayerFinder(network)
    assert finder.find(folded, None) == finder.find(folded.T, "3") == "1"
    assert finder.find(folded, "1") is None  # it has its name
    assert finder.find(folded[::-1], None) is None


def test_a_program_with_a_pickle_in_it_is_not_loaded(tmp_path):
    program = torch.export.export(torch.nn.Linear(2, 2), (torch.ones(1, 2),))
    torch.export.save(program, tmp_path / "model.pt2")  # with its example inputs
    assert any(name.endswith(".pt") for name in zipfile.ZipFile(tmp_path / "model.pt2").namelist())
    with pytest.raises(RunnerError, match="pickled"):
        programs.load(tmp_path / "model.pt2")


@needs_cuda
@pytest.mark.parametrize("backend", ["torch", "fx"])
@pytest.mark.parametrize("family", ["resnet", "bert"])
def test_calibration_on_cuda(run_job, family_job, family, backend):
    torch.cuda.reset_peak_memory_stats()
    outcome = run_job(*family_job(family), *QUICK, f"backend={backend}", "device=cuda")
    assert outcome.metrics["agreement"] > 0.8
    assert torch.cuda.max_memory_allocated() > 0
