import filecmp
import shutil

import pytest
import tiny_lm
import torch

from runner.algorithms.weight_compression import int4_layers, recovery
from runner.core.errors import UnsupportedError
from runner.planning.plan import make_plan
from runner.runtime.openvino import read_ir

QUICK = ("similarity.enabled=false", "benchmark.enabled=false", "algorithm.group_size=-1")
# Without GPTQ, so that any gain over plain rounding is the distillation's.
DISTILLED = ("algorithm=int4_distilled", "algorithm.distillation_steps=40", "algorithm.gptq=false")


@pytest.fixture(scope="module")
def long_text(tmp_path_factory):
    folder = tiny_lm.write_text(tmp_path_factory.mktemp("long"))
    (folder / "train.txt").write_text("\n\n".join(tiny_lm.paragraphs(120, seed=3)))
    return f"data.path={folder}"


@pytest.mark.parametrize("family", tiny_lm.FAMILIES)
def test_it_comes_nearer_to_the_float_model_in_a_file_like_plain_int4s(
    run_job, lm_job, long_text, family
):
    own = (*lm_job(family), long_text, *QUICK)
    plain, tuned = run_job(*own, "algorithm=int4_weights"), run_job(*own, *DISTILLED)
    assert tuned.metrics["kl_divergence"] < 0.7 * plain.metrics["kl_divergence"]
    assert tuned.metrics["size_mb"] == pytest.approx(plain.metrics["size_mb"], rel=0.01)
    irs = [read_ir(job.folder / "model") for job in (plain, tuned)]
    first, second = (
        sorted((op.get_type_name(), str(op.get_output_element_type(0))) for op in ir.get_ops())
        for ir in irs
    )
    assert first == second
    before, after = map(int4_layers.read_layers, irs)
    assert len(after) == tiny_lm.LINEARS[family]
    assert not any(torch.equal(before[name].scales, after[name].scales) for name in after)
    assert any(not torch.equal(before[name].codes, after[name].codes) for name in after)
    # What torch trained is what the file holds.
    held_out = tuned.result.environment["recovery"]["after"]
    assert tuned.metrics["kl_divergence"] < 3 * held_out


def test_it_improves_on_the_gptq_weights_that_it_starts_from(run_job, lm_job, long_text):
    own = (*lm_job("llama"), long_text, *QUICK)
    start, tuned = run_job(*own, "algorithm=int4_gptq"), run_job(*own, *DISTILLED[:2])
    assert tuned.result.environment["weight_recipe"]["gptq"]
    assert tuned.metrics["kl_divergence"] < 0.9 * start.metrics["kl_divergence"]


def test_an_interrupted_run_resumes_to_the_same_weights(
    run_job, lm_job, long_text, monkeypatch, tmp_path
):
    monkeypatch.setattr(recovery, "STEPS_BETWEEN_SAVES", 4)
    own = (*lm_job("llama"), long_text, *QUICK, *DISTILLED, "algorithm.distillation_steps=8")
    whole = run_job(*own, f"cache.dir={tmp_path}", last_stage="export")
    last = max(tmp_path.glob("recovery-*/"), key=lambda entry: entry.stat().st_mtime_ns)
    for entry in (last, *tmp_path.glob("compress-*/")):
        shutil.rmtree(entry)
    resumed = run_job(*own, f"cache.dir={tmp_path}", last_stage="export")
    assert resumed.report.all("step", "step") == [4, 5, 6, 7]
    files = (job.folder / "model/openvino_model.bin" for job in (whole, resumed))
    assert filecmp.cmp(*files, shallow=False)


def test_a_run_that_does_harm_is_undone(run_job, lm_job, monkeypatch):
    monkeypatch.setattr(recovery, "GAIN_RATE", 1)
    job = run_job(*lm_job("llama"), *QUICK, *DISTILLED)
    assert job.result.warning_codes == ["few_rows", "recovery_failed"]
    assert job.metrics["kl_divergence"] < job.result.environment["recovery"]["after"] / 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algorithm.awq=true", "needs algorithm.awq=false"),
        ("algorithm.lora_correction=true", "Turn one off"),
        ("algorithm.mode=nf4", "needs algorithm.mode=int4_asym"),
        ("backend=torch", "Say backend=openvino"),
        ("model=bert", "is for language models"),
    ],
)
def test_what_it_cannot_do_is_refused_at_once(configure, override, message):
    with pytest.raises(UnsupportedError, match=message):
        make_plan(configure("model=smollm2", "algorithm=int4_distilled", override))
