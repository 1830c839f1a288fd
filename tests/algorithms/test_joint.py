"""Quantization x sparsity x teacher, for a model of each task."""

import itertools
import re

import numpy as np
import pytest
import tiny
import torch
import transformers
from running import ideal_logits, runtime_logits
from safetensors.torch import load_file

import runner
from runner.runtime.openvino import EXACT, Runtime, read_ir

ROWS, BATCH, EPOCHS = 32, 8, 3
STEPS = EPOCHS * ROWS // BATCH
SHORT_RUN = (
    f"data.max_train={ROWS}",
    "data.max_eval=16",
    f"train.batch_size={BATCH}",
    f"train.epochs={EPOCHS}",
    "train.checkpoint_seconds=null",
    "calibration.samples=8",
    "benchmark.enabled=false",
    "runtime.precision=f32",
)
PLAIN = (f"batch_size={BATCH}", f"epochs={EPOCHS}")
QUANTIZATION = {
    "float": None,
    "default": (),
    "customised": (
        "preset=performance",
        "range_estimator=percentile",
        "smooth_quant=true",
        "overflow_fix=false",
        "float_attention=false",
        "activation_modes=[{mode:asymmetric,target_scopes:'{re}matmul_0'}]",
        "ignored_scopes=[bert.embeddings.*,classifier]",
    ),
}
SPARSITY = {
    "dense": None,
    "structured": ("target_sparsity=0.75",),
    "unstructured": (
        "control=penalty",
        "enable_structured_masking=false",
        "importance_regularization_factor=10",
        "final_importance_threshold=0.002",
        "warmup_start_epoch=0.5",
        "warmup_end_epoch=2",
        "sparse_structure_by_scopes=[{mode:block,sparse_factors:[4,4],target_scopes:'*.*.*.*'}]",
    ),
}
# Outside the blocks: the quantized activations, and the layers with int8 weights.
OUTSIDE = {
    # The pooler's and the head's inputs. Those two, and three embeddings.
    ("bert", "default"): (2, 5),
    ("bert", "customised"): (1, 1),
    # The inputs of the patch embedding, the merge and the head, and the patches before their norm.
    ("swin", "default"): (4, 3),
    # The feature projection and the projector. The convolutions and the head stay float.
    ("wav2vec2", "default"): (2, 2),
}
LENGTHS = {"bert": (16, 89, 128), "swin": (None,), "wav2vec2": (12345, 16000)}
TEACHERS = ("alone", "teacher")
PREPROCESSOR = {"bert": "tokenizer.json"}


def matrix():
    """By default, each quantization runs with each sparsity. Families and teachers take turns."""
    takers = {"float": list(LENGTHS), "default": list(LENGTHS)[::-1], "customised": ["bert"] * 3}
    pairs = itertools.product(QUANTIZATION, enumerate(SPARSITY))
    for turn, (quantization, (place, sparsity)) in enumerate(pairs):
        for family in dict.fromkeys(takers[quantization]):
            for teacher in TEACHERS:
                is_default = (family, teacher) == (takers[quantization][place], TEACHERS[turn % 2])
                marks = [pytest.mark.slow] * (not is_default)
                yield pytest.param(family, quantization, sparsity, teacher, marks=marks)


def overrides(quantization, sparsity, teacher):
    chosen = {
        "qat": QUANTIZATION[quantization],
        "distillation": ("spans_per_row=0",) if teacher == "teacher" else None,
        "movement_sparsity": SPARSITY[sparsity],
    }
    chosen = {name: keys for name, keys in chosen.items() if keys is not None}
    if not chosen:  # then the fine-tune is the only training
        return ["algorithm=none", "finetune.enabled=true", *(f"finetune.{key}" for key in PLAIN)]
    settings = [f"algorithm.{name}.{key}" for name, keys in chosen.items() for key in keys]
    return [f"algorithm=[{','.join(chosen)}]", *settings]


def sublayers_left(family, masks):
    """Attention and feed-forward sublayers, by the masks of their output layers."""
    if not masks:
        return tiny.layers_of(family), tiny.layers_of(family)
    left = [name for name, mask in masks.items() if mask.any()]
    return tuple(
        sum(bool(re.search(pattern, name)) for name in left)
        for pattern in (
            r"(attention.output.dense|out_proj).weight",
            r"\d.(feed_forward.)?output.dense.weight",
        )
    )


def check_training(outcome, sparsity, teacher, prefix):
    report = outcome.report
    steps = [event for event in report.events if event["kind"] == "step"]
    assert (steps[0]["step"], set(steps[0]["values"])) == (
        0,
        {f"{prefix}eval/accuracy", f"{prefix}eval/loss"},
    )
    if not prefix:
        assert report.curve("eval/accuracy")[0] == outcome.metrics["baseline_accuracy"]
    assert len(report.curve(f"{prefix}eval/loss")) == EPOCHS + 1
    assert outcome.metrics[f"{prefix or 'train/'}steps"] == STEPS

    expected = {f"{prefix}loss"} | (set() if prefix else {"compression_loss"})
    if teacher == "teacher":
        expected |= {"task_loss", "distillation_loss", "hidden_loss"}
    names = {name for event in steps for name in event["values"]}
    assert {name for name in names if "loss" in name and "eval/" not in name} == expected
    assert {len(report.curve(name)) for name in expected} == {STEPS}
    assert any(report.curve("compression_loss")) == (sparsity == "unstructured")


def check_masks(outcome, family, sparsity, network):
    file = outcome.folder / "torch/masks.safetensors"
    masks = load_file(file) if file.exists() else {}
    count = 0 if sparsity == "dense" else 12 * tiny.layers_of(family)
    assert outcome.metrics["num_binary_masks"] == len(masks) == len(network.binary_masks) == count
    if not masks:
        return masks
    dense = tiny.classifier(family)
    assert all(mask.shape == dense.get_parameter(name).shape for name, mask in masks.items())
    weights = torch.cat([mask.flatten() for name, mask in masks.items() if "weight" in name])
    assert outcome.metrics["sparsity"] == pytest.approx(1 - weights.float().mean().item())
    assert outcome.metrics["sparsity"] > 0.7
    removed = outcome.metrics["baseline_parameters"] - outcome.metrics["parameters"]
    if sparsity == "structured":
        assert removed >= (~weights).sum()
    else:
        assert removed == 0
        assert not any(network.get_parameter(name)[~mask].any() for name, mask in masks.items())
    return masks


def check_counts(outcome, family, quantization, masks):
    activations = weights = 0
    if quantization != "float":
        attention, feed_forward = sublayers_left(family, masks)
        (switches,) = (v for v in outcome.report.all("facts", "values") if "overflow_fix" in v)
        # Query, key and value share an input. Unless they stay float, query and key are two more.
        per_attention = 2 if switches["float_attention"] else 4
        activations, weights = OUTSIDE[family, quantization]
        activations += per_attention * attention + 2 * feed_forward
        weights += 4 * attention + 2 * feed_forward
    assert outcome.metrics["num_fake_quantize"] == activations
    assert outcome.metrics["num_int8"] == outcome.metrics["num_int8_layers"] == weights


def check_logits(folder, family, network, tolerance):
    """The IR against torch, with dynamic shapes, static ones, and dynamic ones again."""
    model, dense = read_ir(folder / "model"), tiny.classifier(family)
    shapes = itertools.product((1, 4), LENGTHS[family])
    batches = [tiny.inputs(family, *shape) for shape in shapes]
    with torch.no_grad():
        expected, untrained = (
            np.concatenate([one(**batch).logits for batch in batches]) for one in (network, dense)
        )
    limit = tolerance * np.abs(expected).max()
    assert 0.2 < np.abs(expected).max() < 20
    assert np.abs(untrained - expected).max() > 2 * limit

    arrays = [{name: tensor.numpy() for name, tensor in batch.items()} for batch in batches]
    found = ideal_logits(model, arrays)
    assert np.abs(np.concatenate(found) - expected).max() <= limit

    dynamic = {port.get_any_name(): port.get_partial_shape() for port in model.inputs}
    assert all(shape[0].is_dynamic for shape in dynamic.values())
    model.reshape(dict.fromkeys(dynamic, next(iter(arrays[-1].values())).shape))
    assert not model.is_dynamic()
    assert np.abs(ideal_logits(model, arrays[-1:])[0] - found[-1]).max() <= limit
    model.reshape(dynamic)
    assert np.abs(ideal_logits(model, arrays[:1])[0] - found[0]).max() <= limit


@pytest.mark.parametrize(("family", "quantization", "sparsity", "teacher"), list(matrix()))
def test_the_matrix(run_job, family_job, family, quantization, sparsity, teacher):
    chosen = overrides(quantization, sparsity, teacher)
    outcome = run_job(*family_job(family), *SHORT_RUN, *chosen)
    check_training(outcome, sparsity, teacher, "finetune/" if "algorithm=none" in chosen else "")

    shared = {"config.json", PREPROCESSOR.get(family, "preprocessor_config.json")}
    for folder, files in {
        "model": {"openvino_model.xml", "openvino_model.bin"},
        "torch": {"network.safetensors", "structure.json"},
    }.items():
        assert {file.name for file in (outcome.folder / folder).iterdir()} >= files | shared

    network = runner.load(outcome.folder)
    check_counts(outcome, family, quantization, check_masks(outcome, family, sparsity, network))
    check_logits(outcome.folder, family, network, 1e-4 if quantization == "float" else 0.03)


@pytest.mark.parametrize("quantization", [pytest.param("float", marks=pytest.mark.slow), "default"])
@pytest.mark.parametrize("family", ["bert", "vit", "swin", "wav2vec2"])
def test_a_model_without_whole_sublayers_exports_and_runs(
    run_job, family_job, family, quantization
):
    chosen = overrides(quantization, "structured", "alone")
    chosen.append("algorithm.movement_sparsity.target_sparsity=0.99")
    outcome = run_job(*family_job(family), *SHORT_RUN, *chosen, last_stage="export")
    network = runner.load(outcome.folder)
    attention, feed_forward = sublayers_left(family, network.binary_masks)
    assert attention == 1
    assert feed_forward < tiny.layers_of(family)
    assert (
        outcome.metrics["num_dropped_sublayers"]
        == 2 * tiny.layers_of(family) - attention - feed_forward
    )
    assert bool(outcome.metrics["num_int8"]) == (quantization == "default")

    inputs = tiny.inputs(family, 4)
    found = runtime_logits(
        Runtime(read_ir(outcome.folder / "model"), EXACT),
        {name: tensor.numpy() for name, tensor in inputs.items()},
    )
    expected = network(**inputs).logits.detach().numpy()
    tolerance = 1e-4 if quantization == "float" else 0.03
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize(("family", "task"), [("swin", "Image"), ("wav2vec2", "Audio")])
def test_optimum_loads_the_ir_and_its_preprocessor(run_job, family_job, family, task):
    import optimum.intel

    chosen = overrides("default", "structured", "teacher")
    folder = run_job(*family_job(family), *SHORT_RUN, *chosen, last_stage="export").folder
    model = getattr(optimum.intel, f"OVModelFor{task}Classification").from_pretrained(
        folder / "model", ov_config={"INFERENCE_PRECISION_HINT": "f32"}
    )
    generator = np.random.default_rng(0)
    if task == "Image":
        processor = transformers.AutoImageProcessor.from_pretrained(folder / "model")
        inputs = processor(generator.integers(0, 256, (50, 60, 3), "u1"), return_tensors="pt")
    else:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(folder / "model")
        inputs = extractor(generator.normal(size=9000), sampling_rate=16000, return_tensors="pt")
    expected = runner.load(folder)(**inputs).logits
    torch.testing.assert_close(model(**inputs).logits, expected, atol=0.05, rtol=0)


def test_the_order_of_the_list_changes_nothing(run_job, family_job, tmp_path):
    job = (
        *family_job("bert"),
        *SHORT_RUN,
        "algorithm.target_sparsity=0.7",
        "algorithm.spans_per_row=0",
    )
    orders = ("jpqd", "[qat,distillation,movement_sparsity]")
    first, _ = (
        run_job(*job, f"algorithm={order}", f"cache.dir={tmp_path / str(n)}", last_stage="train")
        for n, order in enumerate(orders)
    )
    one, other = tmp_path.glob("*/train-*/files/network.safetensors")
    assert one.read_bytes() == other.read_bytes()
    assert first.metrics["train/quantized_steps"] == first.metrics["train/steps"] // 2
