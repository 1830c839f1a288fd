import json
import shutil

import pytest
import tiny
import torch
import transformers

import runner
from runner import UserError
from runner.algorithms.qat import QuantizationAwareTraining
from runner.algorithms.qat.insertion import insert_quantizers
from runner.algorithms.qat.settings import QatSettings
from runner.measure.saturation import can_saturate
from runner.networks import quantizers
from runner.runtime.openvino import read_ir
from runner.training.hooks import Hooks
from runner.training.loop import train

PLAIN = {"overflow_fix": False, "float_attention": False}
SHORT = ("algorithm=qat", "train.epochs=1", "benchmark.enabled=false")


@pytest.fixture
def quantize(new_training):
    def calibrated(job=(), **settings):
        training = new_training(job=job)
        insert_quantizers(training, QatSettings(**PLAIN | settings))
        return training.network

    return calibrated


def by_place(network):
    entries = quantizers.describe(network)
    return {place: entry for entry in entries for place in entry[quantizers.PLACES]}


def ranges(network):
    return {
        name: p.detach().clone()
        for name, p in network.named_parameters()
        if quantizers.owns(name) and p.is_floating_point()
    }


@pytest.mark.parametrize("bf16", [False, True])
def test_ranges_train_but_for_those_of_frozen_weights(new_training, bf16):
    class Watch(Hooks):
        def after_forward(self, training, step):
            if step.number <= 5:
                self.first = ranges(training.network)
                assert bool(self.first) == (step.number == 5)

    training, watch = new_training("train.epochs=1", bf16=bf16), Watch()
    hooks = QuantizationAwareTraining(QatSettings(start_epoch=0.5)).hooks()
    assert train(training, [hooks, watch], "train")["train/quantized_steps"] == 5
    last = ranges(training.network)
    widths = [name for name in last if "input_low" not in name]
    still = {name for name in widths if torch.equal(last[name], watch.first[name])}
    assert still == {name for name in widths if "/embedding/" in name}
    assert len(still) == 3


@pytest.mark.parametrize(
    "setting",
    [
        {"preset": "performance"},
        {"range_estimator": "minmax"},
        {"range_estimator": "percentile", "max_percentile": 90},
        {"smooth_quant": True},
        {"bias_correction": False},
        {"overflow_fix": True},
        {"float_attention": True},
    ],
    ids=str,
)
def test_each_setting_changes_the_outputs(quantize, setting):
    usual, changed = (quantize(**one)(**tiny.inputs("bert")).logits for one in ({}, setting))
    assert not torch.equal(usual, changed)


@pytest.mark.parametrize("family", ["bert", "swin"])
def test_a_scope_gets_its_own_mode(quantize, family_job, family):
    def symmetric(**settings):
        entries = by_place(quantize(family_job(family), **settings)).values()
        return sum(entry["module_cls_name"] == "SymmetricQuantizer" for entry in entries)

    rule = {"mode": "asymmetric", "target_scopes": r"{re}Layer\[1\].*matmul_0"}
    assert symmetric() - symmetric(activation_modes=[rule]) == 2  # that block's query and key


@pytest.mark.parametrize("family", ["vit", "wav2vec2"])
def test_the_inputs_can_stay_float(quantize, family_job, family):
    usual, without = (
        set(by_place(quantize(family_job(family), float_feature_encoder=False, quantize_inputs=on)))
        for on in (True, False)
    )
    (place,) = usual - without
    assert "_values" in place


@pytest.fixture
def resnet_job(pictures_folder, tmp_path):
    torch.manual_seed(0)
    shape = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
    config = transformers.ResNetConfig(**shape, id2label=dict(enumerate(tiny.CLASSES)))
    model = tiny.save(transformers.ResNetForImageClassification(config), tmp_path / "resnet")
    return f"model.id={model}", f"data.path={pictures_folder}"


def test_a_convolutional_network_is_distilled_and_quantized(run_job, resnet_job):
    job = ("algorithm=[qat,distillation]", "finetune.enabled=true", "finetune.batch_size=8")
    outcome = run_job(*resnet_job, *job, "benchmark.enabled=false")
    assert outcome.metrics["num_int8_layers"] == 4  # three convolutions and the head
    assert outcome.metrics["accuracy"] > 0.9
    assert outcome.report.curve("hidden_loss")


def test_batch_norm_adapts_to_the_quantizers(quantize, resnet_job):
    networks = (quantize(resnet_job, batchnorm_samples=rows) for rows in (0, 16))
    norms = [network.resnet.embedder.embedder.normalization for network in networks]
    assert [bool(norm.running_mean.any()) for norm in norms] == [False, True]


@pytest.fixture(scope="module")
def partly_float(run_job):
    switches = ("algorithm.overflow_fix=true", "algorithm.float_attention=true")
    ignored = "algorithm.ignored_scopes=[bert.encoder.layer.1.*,type:Gather]"
    return run_job(*SHORT, *switches, ignored, "algorithm.linear_as_convolution=false")


def test_ignored_layers_are_float_in_the_ir_and_the_rest_has_seven_bits(partly_float):
    model = read_ir(partly_float.folder / "model")
    layers = [op for op in model.get_ops() if op.get_type_name() == "MatMul"]
    floats = [op for op in layers if op.input_value(1).get_node().get_type_name() == "Constant"]
    assert ["layer.1." in op.get_friendly_name() for op in floats] == [True] * 6
    assert partly_float.metrics["num_int8_layers"] == len(layers) - 6
    assert not can_saturate(model)
    assert partly_float.metrics["accuracy"] > 0.9


def test_a_misspelt_scope_is_refused_before_any_training(run_job):
    with pytest.raises(UserError, match=r"nearest names are: bert\.encoder\.layer\.1"):
        run_job(*SHORT, "algorithm.ignored_scopes=[bert.encoder.layers.1]")


def test_a_damaged_or_newer_saved_model_is_refused(partly_float, tmp_path):
    saved = shutil.copytree(partly_float.folder / "torch", tmp_path / "moved")
    assert quantizers.is_quantized(runner.load(saved))
    structure = json.loads((saved / "structure.json").read_text())
    (saved / "network.safetensors").write_bytes(b"half")
    with pytest.raises(UserError, match="Cannot load the model"):
        runner.load(saved)
    (saved / "structure.json").write_text(json.dumps(structure | {"format": 4}))
    with pytest.raises(UserError, match="Upgrade"):
        runner.load(saved)
    with pytest.raises(UserError, match="not a job's folder"):
        runner.load(tmp_path)
