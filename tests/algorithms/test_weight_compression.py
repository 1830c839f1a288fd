import pytest
import tiny
import tiny_lm
import torch
import transformers
from optimum.intel import OVModelForCausalLM

import runner
from runner import UserError
from runner.backends.torch import Torch
from runner.core.errors import UnsupportedError
from runner.measure import graph
from runner.planning.plan import make_plan
from runner.plugins import Conversion
from runner.runtime.openvino import read_ir

QUICK = ("similarity.enabled=false", "benchmark.enabled=false")
CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def phases(job):
    reported = {name for values in job.report.all("metrics", "values") for name in values}
    return {name.removeprefix("time/") for name in reported if name.startswith("time/")}


@pytest.mark.parametrize(
    ("family", "backend", "device"),
    [
        ("llama", "openvino", "cpu"),
        ("llama", "torch", "cpu"),
        ("opt", "torch", "cpu"),  # AWQ adds a scale there, having no layer to fold it into
        ("opt", "onnx", "cpu"),  # its Gemm holds the weight transposed
        pytest.param("llama", "torch", "cuda", marks=CUDA),
    ],
)
def test_the_default_is_int4_that_generates_on_each_backend(
    run_job, lm_job, family, backend, device
):
    own_rows = "calibration.samples=13"  # so that no other test's result is reused
    job = run_job(*lm_job(family), f"backend={backend}", f"device={device}", own_rows)
    assert job.metrics["num_int4_layers"] == tiny_lm.LINEARS[family]
    assert job.metrics["num_int4"] == 2 * tiny_lm.LINEARS[family]  # with the zero points
    # The embedding, the head that shares its weight, and OPT's positions.
    assert job.metrics["num_int8_layers"] == 2 + (family == "opt")
    assert 0 < job.metrics["kl_divergence"] < 0.01
    assert job.metrics["export_max_rel_diff"] < 1e-4
    assert {"awq", "scale_estimation", "applying"} <= phases(job)
    assert job.report.warnings == ""

    prompt = tiny_lm.tokenizer()("the nouna", return_tensors="pt")
    models = [OVModelForCausalLM.from_pretrained(job.folder / "model")]
    for model in models + ([runner.load(job.folder)] if backend == "torch" else []):
        tokens = model.generate(**prompt, max_new_tokens=3, do_sample=False)
        assert tiny_lm.tokenizer().decode(tokens[0, 3:]) == "verba thinga ."


def test_a_language_model_keeps_its_f32_weights_on_any_device(lm_folder, tmp_path):
    """The meta device stands in for a GPU: the network takes the same path to it."""
    network = transformers.AutoModelForCausalLM.from_pretrained(lm_folder("llama"))
    backend = Torch(Conversion("text-generation", {}, True, "meta", False, generates=True))
    backend.convert(network, tmp_path)
    loaded = backend.load(tmp_path)
    assert {tensor.dtype for tensor in [*loaded.parameters(), *loaded.buffers()]} == {torch.float32}


def test_onnx_runtime_decodes_the_kept_file(run_job, lm_job):
    onnx = (*lm_job("opt"), "backend=onnx", "algorithm=int8_weights")
    ours, theirs = run_job(*onnx), run_job(*onnx, "runtime.engine=onnxruntime")
    assert theirs.metrics["perplexity"] == pytest.approx(ours.metrics["perplexity"], rel=1e-3)
    assert (theirs.folder / "answers.csv").read_text() == (ours.folder / "answers.csv").read_text()


@pytest.mark.parametrize(
    ("settings", "counts", "phase"),
    [
        ("mode:int8_sym", {"num_int8": 15, "num_int8_layers": 16, "num_int4": 0}, "applying"),
        ("mode:nf4,backup_mode:none", {"num_nf4_layers": 14, "num_int8": 0}, "applying"),
        ("mode:int4_sym,all_layers:true", {"num_int4": 15, "num_int4_layers": 16}, "applying"),
        ("mode:int4_sym,gptq:true", {"num_int4": 14}, "gptq"),
        # Two int8 adapters for each layer, the embedding and the head.
        ("mode:int4_sym,lora_correction:true", {"num_int8_layers": 30}, "lora_correction"),
    ],
)
def test_each_setting_shows_in_the_saved_file(run_job, lm_job, settings, counts, phase):
    job = run_job(
        *lm_job("llama"),
        *QUICK,
        f"algorithm.weight_compression={{{settings}}}",
        last_stage="export",
    )
    assert {name: job.metrics[name] for name in counts} == counts
    assert phase in phases(job)
    assert "awq" not in phases(job)


@pytest.mark.parametrize(
    ("family", "backend"), [("llama", "openvino"), ("llama", "torch"), ("opt", "onnx")]
)
def test_an_ignored_layer_stays_float_even_where_its_weight_is_tied(
    run_job, lm_job, family, backend
):
    ignored = "algorithm.ignored_scopes=[lm_head,*.layers.0.self_attn]"
    job = run_job(
        *lm_job(family),
        *QUICK,
        "algorithm=int4_weights",
        f"backend={backend}",
        ignored,
        last_stage="export",
    )
    assert job.metrics["num_int4_layers"] == tiny_lm.LINEARS[family] - 4
    constants = graph.constants_of(read_ir(job.folder / "model").get_ops(), ["u8"])
    assert not any(tiny_lm.EMBEDDING_ROWS in list(op.shape) for op in constants)


def test_the_group_size_is_the_largest_that_fits_and_a_misfit_names_it(run_job, lm_job):
    job = run_job(*lm_job("llama"), *QUICK, "algorithm=int4_weights", last_stage="export")
    environments = job.report.all("facts", "values")
    assert [
        one["weight_recipe"]["group_size"] for one in environments if "weight_recipe" in one
    ] == [32]
    with pytest.raises(UserError, match=r"group_size=64 does not divide 32.*group_size=32"):
        run_job(*lm_job("llama"), "algorithm.group_size=64", last_stage="export")


@pytest.mark.parametrize(
    ("family", "settings", "warning"),
    [
        ("gpt2", "awq:true", "AWQ was skipped"),
        ("llama", "ignored_scopes:type:MatMul", "No layer is in int4_asym"),
        ("llama", "sensitivity_metric:max_activation_variance", "does nothing at ratio=1"),
        ("llama", "all_layers:true,backup_mode:int8_sym", "backup_mode does nothing"),
    ],
)
def test_what_nncf_would_skip_in_silence_gets_a_warning(run_job, lm_job, family, settings, warning):
    overrides = ("algorithm=int4_weights", f"algorithm.weight_compression={{{settings}}}")
    assert warning in run_job(*lm_job(family), *QUICK, *overrides).report.warnings


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        (["algorithm.mode=int8_sym", "algorithm.awq=true"], UnsupportedError, "for 4-bit modes"),
        (["model=bert", "algorithm.ratio=0.5"], UnsupportedError, "algorithm.mode=int4_asym"),
        (["algorithm.mode=nf4", "backend=torch"], UnsupportedError, "Say backend=openvino"),
        (["algorithm.gptq=true", "backend=onnx"], UnsupportedError, "Say backend=openvino"),
        (["algorithm.gptq=true", "algorithm.lora_correction=true"], UserError, "do not combine"),
        (["model=bert", "algorithm=int4_weights", "backend=fx"], UnsupportedError, "FX graph"),
        (["algorithm.ratio=0"], UserError, "greater than 0"),  # NNCF would read it as 1
        (["algorithm=[int8_weights,int4_weights]"], UserError, "one algorithm twice"),
    ],
)
def test_what_nncf_cannot_do_is_refused_at_once(configure, overrides, error, message):
    with pytest.raises(error, match=message):
        make_plan(configure("model=smollm2", "algorithm=weight_compression", *overrides))


def test_int8_takes_the_switches_that_are_off(configure):
    overrides = ("algorithm=int8_weights", "algorithm.awq=false", "algorithm.ratio=1")
    plan = make_plan(configure("model=smollm2", *overrides))
    assert not plan.post_training["weight_compression"].needs_calibration


def test_a_classifier_takes_4_bits_when_asked(run_job, classifier_folder):
    job = run_job(f"model.id={classifier_folder}", "algorithm=int4_awq", last_stage="export")
    assert job.metrics["num_int4_layers"] == 6 * tiny.LAYERS + 1  # all but the classifier
    assert job.metrics["export_max_rel_diff"] < 1e-4


def test_layers_that_are_written_as_products_set_the_group_size_or_are_missed_aloud(
    run_job, lm_job, tmp_path
):
    falcon = (
        *lm_job("llama"),
        *QUICK,
        f"model.id={tiny_lm.save(tiny_lm.untrained('falcon'), tmp_path)}",
    )
    job = run_job(*falcon, "algorithm=int4_weights")
    assert job.metrics["num_int4_layers"] == 4
    assert "stayed float" not in job.report.warnings
    assert (
        "stayed float"
        in run_job(*falcon, "algorithm=int4_weights", "backend=torch").report.warnings
    )
