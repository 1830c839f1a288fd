"""Families with fused, optional or scaled projections, and variants that cannot be cut."""

import copy

import pytest
import tiny
import torch
import transformers
from running import runtime_logits

import runner
from runner.algorithms.movement_sparsity.maskers import surviving_units
from runner.checkpoints.vision import classifier, timm_source
from runner.core.errors import UnsupportedError
from runner.networks.calling import forward
from runner.networks.store import count_parameters, load_network, save_network
from runner.networks.surgery import find_units
from runner.runtime.openvino import EXACT, Runtime, read_ir

RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8}
TOKENS = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2)
MODELS = {
    "electra": ("electra", {"embedding_size": 16}),
    "deberta-v2": ("deberta-v2", RELATIVE | {"pooler_hidden_size": tiny.WIDTH}),
    "deberta-v3": (
        "deberta-v2",
        RELATIVE | {"pooler_hidden_size": tiny.WIDTH, "share_att_key": True},
    ),
    "modernbert": ("modernbert", TOKENS | {"local_attention": 8}),
    "dinov2": ("dinov2", {}),
}
NAMES = [*MODELS, "deit"]
OUTPUT_LAYERS = ("output.dense", ".Wo", "mlp.fc2", "attn.proj")
# Attention, then feed-forward, for each of three blocks.
CUT = [[0, 3], range(0, 64, 3), [], [5], [2], []]


def build(name):
    if name == "deit":
        architecture, arguments = tiny.TIMM_SHAPES[name]
        arguments = arguments | {"depth": 3, "img_size": tiny.SIDE}
        config = {"architecture": architecture, "model_args": arguments, "num_classes": 2}
        return tiny.seeded(classifier.build(timm_source.from_config(config)))
    return tiny.classifier(MODELS[name][0], layers=3, **MODELS[name][1])


def inputs_of(name):
    return tiny.inputs("vit" if name in ("dinov2", "deit") else "bert")


def silenced(network):
    """A unit whose output columns are zero is as good as gone, however its inputs are stored."""
    result = copy.deepcopy(network)
    outputs = [one for name, one in result.named_modules() if name.endswith(OUTPUT_LAYERS)]
    for linear, kept, count in zip(outputs, CUT, [tiny.HEADS, tiny.NEURONS] * 3, strict=True):
        stays = torch.tensor([unit in kept for unit in range(count)])
        linear.weight.data *= stays.repeat_interleave(linear.in_features // count)
    return result


@pytest.mark.parametrize("name", NAMES)
def test_a_shrunk_models_logits_equal_the_silenced_models(name, tmp_path):
    network, inputs = build(name), inputs_of(name)
    reference = silenced(network)
    expected = forward(reference, inputs).logits
    assert (forward(network, inputs).logits - expected).abs().max() > 0.05

    masks, weights = {}, 0
    for units, kept in zip(find_units(network), CUT, strict=True):
        units.keep([*range(1, units.count), 0], optimizer=None)  # two cuts add up
        units.keep([(unit - 1) % units.count for unit in kept], optimizer=None)
        masks |= units.masks()
        weights += (units.count - len(kept)) * units.weights_per_unit
        assert surviving_units(units, masks) == list(kept)
    torch.testing.assert_close(forward(network, inputs).logits, expected, atol=2e-5, rtol=0)
    gone = {path: int((~mask).sum()) for path, mask in masks.items()}
    assert count_parameters(network) == count_parameters(reference) - sum(gone.values())
    assert weights == sum(count for path, count in gone.items() if path.endswith("weight"))
    for path, mask in masks.items():  # the masks take nothing that the kept units need
        reference.get_parameter(path).data *= mask
    torch.testing.assert_close(forward(reference, inputs).logits, expected, atol=2e-5, rtol=0)

    save_network(network, tmp_path)
    found = forward(load_network(tmp_path), inputs).logits
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=0)


RECIPES = {
    "refit": ("algorithm=[refit_pruning,distillation]", "algorithm.refit_samples=16"),
    "latency": ("algorithm=refit_int8", "algorithm.refit_samples=16", "algorithm.min_sparsity=0.4"),
    "jpqd": ("algorithm=jpqd",),
}
USUAL = {("modernbert", "latency"), ("deit", "refit")}


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        pytest.param(name, recipe, marks=() if (name, recipe) in USUAL else pytest.mark.slow)
        for name in NAMES
        for recipe in RECIPES
    ],
)
def test_a_job_delivers_a_smaller_model(run_job, pictures_folder, tmp_path, name, recipe):
    inputs = inputs_of(name)
    folder = tiny.save_timm(name, tmp_path) if name == "deit" else tiny.save(build(name), tmp_path)
    data = [f"data.path={pictures_folder}"] if "pixel_values" in inputs else ["data.max_train=64"]
    job = run_job(
        f"model.id={folder}",
        *data,
        *RECIPES[recipe],
        "benchmark.enabled=false",
        "train.batch_size=8",
    )
    assert job.metrics["sparsity"] > 0.25
    assert job.metrics["parameters"] < 0.9 * job.metrics["baseline_parameters"]
    if recipe == "refit":
        assert job.report.curve("hidden_loss")
        arrays = {key: values.numpy() for key, values in inputs.items()}
        found = runtime_logits(Runtime(read_ir(job.folder / "model"), EXACT), arrays)
        expected = forward(runner.load(job.folder), inputs).logits
        torch.testing.assert_close(torch.tensor(found), expected, atol=1e-4, rtol=0)
    else:
        assert job.metrics["num_int8_layers"] > 4


def test_a_variant_is_refused_before_its_fine_tune(run_job, pictures_folder, tmp_path):
    network = transformers.Dinov2Model(tiny.config("dinov2", use_swiglu_ffn=True))
    job = (f"model.id={tiny.save(network, tmp_path / 'model')}", f"data.path={pictures_folder}")
    with pytest.raises(UnsupportedError, match=r"has no mlp\.fc1\. Try algorithm=quantization"):
        run_job(*job, "algorithm=refit_int8", f"cache.dir={tmp_path / 'cache'}")
    assert not list(tmp_path.glob("cache/baseline*"))


@pytest.mark.parametrize(
    "architecture", ["vit_relpos_small_patch16_224", "vit_small_patch16_dinov3"]
)
def test_timms_other_attention_layers_are_refused(architecture):
    description = timm_source.describe(architecture)[0]
    with torch.device("meta"):
        network = classifier.build(description)
    with pytest.raises(UnsupportedError, match=r"blocks\.0\.attn has the class \w+Attention"):
        find_units(network)
