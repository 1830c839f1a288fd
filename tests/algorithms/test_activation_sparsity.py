import pytest
import tiny
import torch

import runner
from runner import UserError
from runner.core.errors import UnsupportedError
from runner.measure.quality import measure_rows
from runner.networks.fixed_hooks import sparsifiers

TARGETS = (0.2, 0.6)
RULES = (
    "algorithm.sparsity_by_scopes="
    f"[{{sparsity:{TARGETS[0]},target_scopes:*.attn}},{{sparsity:{TARGETS[1]},target_scopes:*.mlp}}]"
)
QUICK = ("backend=torch", "benchmark.enabled=false")
LINEARS = 4 * 2  # in the blocks of the tiny DeiT


@pytest.mark.parametrize(
    ("algorithms", "int8_layers"),
    [("activation_sparsity", 0), ("[weight_compression,activation_sparsity]", LINEARS + 2)],
)
def test_each_scope_meets_its_target(run_job, family_job, open_model, algorithms, int8_layers):
    as_torch_runs = "runtime.precision=f32"
    outcome = run_job(*family_job("deit"), *QUICK, f"algorithm={algorithms}", RULES, as_torch_runs)
    metrics = outcome.metrics
    for number, target in enumerate(TARGETS):
        assert metrics[f"activation_sparsity/{number}"] == pytest.approx(target, abs=0.03)
    assert TARGETS[0] < metrics["activation_sparsity"] < TARGETS[1]
    assert metrics["num_sparse_activations"] == LINEARS
    assert (metrics["num_int8_layers"], metrics["num_fake_quantize"]) == (int8_layers, 0)

    network, opened = runner.load(outcome.folder), open_model(*family_job("deit"))
    pixels = torch.from_numpy(opened.predictor.collate(opened.eval_examples)["pixel_values"])
    with torch.no_grad():
        logits, dense = network(pixels).numpy(), opened.load_network()(pixels).numpy()
    loss = measure_rows(opened.task, logits, opened.eval_examples)["loss"]
    assert loss == pytest.approx(metrics["eval_loss"], rel=0.02)
    assert abs(logits - dense).max() > 0.05


def test_by_default_all_but_the_head_and_the_ignored(run_job, family_job):
    ignored = "algorithm.ignored_scopes=vit.encoder.layer.0"
    outcome = run_job(*family_job("vit"), *QUICK, "algorithm=activation_sparsity", ignored)
    assert outcome.metrics["activation_sparsity"] == pytest.approx(0.25, abs=0.03)
    assert len(sparsifiers(runner.load(outcome.folder))) == (tiny.LAYERS - 1) * 6
    # Those of the query, the key and the value are one in the IR.
    assert outcome.metrics["num_sparse_activations"] == (tiny.LAYERS - 1) * 4


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("{sparsity:0.2,target_scopes:*.mpl}", "matches nothing"),
        ("{sparsity:0.2,target_scopes:*.norm1}", "no linear layer"),
        ("{sparsity:0.2,target_scopes:blocks},{sparsity:0.3,target_scopes:*.fc1}", "two rules"),
    ],
)
def test_a_bad_rule_is_refused(run_job, family_job, rules, message):
    job = (*family_job("deit"), *QUICK, "algorithm=activation_sparsity")
    with pytest.raises(UserError, match=message):
        run_job(*job, f"algorithm.sparsity_by_scopes=[{rules}]")


def test_a_network_without_attention_is_refused(run_job, family_job):
    with pytest.raises(UnsupportedError, match="for transformers"):
        run_job(*family_job("resnet"), *QUICK, "algorithm=activation_sparsity")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_on_cuda(run_job, family_job):
    job = ("algorithm=[weight_compression,activation_sparsity]", "device=cuda")
    metrics = run_job(*family_job("deit"), *QUICK, *job).metrics
    assert metrics["activation_sparsity"] == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(
    ("family", "algorithms", "layers"),
    [
        ("llama", "activation_sparsity", ["*.up_proj,*.gate_proj", "*.down_proj"]),
        ("llama", "[int8_weights,activation_sparsity]", ["*.up_proj,*.gate_proj", "*.down_proj"]),
        ("gpt2", "[int4_weights,activation_sparsity]", ["*.c_fc", "*.mlp.c_proj"]),
    ],
)
def test_a_language_model_meets_each_scopes_target(run_job, lm_job, family, algorithms, layers):
    rules = "[{{sparsity:0.2,target_scopes:[{}]}},{{sparsity:0.5,target_scopes:[{}]}}]"
    overrides = (f"algorithm={algorithms}", f"algorithm.sparsity_by_scopes={rules.format(*layers)}")
    metrics = run_job(
        *lm_job(family),
        "backend=torch",
        "benchmark.enabled=false",
        "calibration.batch_size=2",
        *overrides,
    ).metrics
    assert metrics["activation_sparsity/0"] == pytest.approx(0.2, abs=0.03)
    assert metrics["activation_sparsity/1"] == pytest.approx(0.5, abs=0.03)
    assert metrics["num_sparse_activations"] == 4  # up and gate share one
    assert metrics["kl_divergence"] > 0
