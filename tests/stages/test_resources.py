import json
import shutil

import psutil
import pytest
import tiny_lm
from running import runtime_logits

from runner import UserError
from runner.core.memory import memory_limit, release_mapped_weights
from runner.runtime.openvino import EXACT, Runtime, read_ir


@pytest.fixture
def sized(lm_folder, lm_job, tmp_path):
    """A dry run of a checkpoint whose config.json describes a larger model than it holds."""

    def overrides(**changes):
        file = shutil.copytree(lm_folder("llama"), tmp_path / "m") / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))
        return (*lm_job("llama"), f"model.id={file.parent}", "dry_run=true")

    return overrides


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_read(run_job, sized):
    huge = sized(hidden_size=2**16, intermediate_size=2**20, num_hidden_layers=8)
    with pytest.raises(UserError, match=r"at most .* billion parameters"):
        run_job(*huge)
    assert 0 < memory_limit() <= psutil.virtual_memory().total


def test_the_refusal_names_the_setting_that_would_help(run_job, sized):
    large = sized(hidden_size=1024, intermediate_size=2**14, num_hidden_layers=8, vocab_size=10**5)
    with pytest.raises(UserError, match="Say algorithm=int4_awq"):
        run_job(*large, "algorithm=int4_distilled", "limits.memory_gb=7")
    with pytest.raises(UserError, match=r"Lower data\.window"):
        run_job(*large, "data.eval_batch_size=3", "limits.memory_gb=6.1")
    with pytest.raises(UserError, match=r"GB of disk in .* 1\.0 GB are free"):
        run_job(*large, "limits.memory_gb=64", "limits.disk_gb=1")


def test_a_dry_run_gives_estimates_that_leave_out_what_is_cached(
    run_job, lm_job, lm_folder, tmp_path
):
    own = (
        *lm_job("llama"),
        "algorithm=none",
        "similarity.enabled=false",
        "benchmark.enabled=false",
    )
    # The delivered copy of the model fits, and the stages before it do not.
    weights = (lm_folder("llama") / "model.safetensors").stat().st_size
    own += (f"cache.dir={tmp_path}", f"limits.disk_gb={1.5 * weights / 1e9:.9f}")
    with pytest.raises(UserError, match="of disk"):
        run_job(*own, "dry_run=true")
    run_job(*own, "limits.disk_gb=1")
    assert "GB of memory" in "".join(run_job(*own, "dry_run=true").report.all("note", "text"))


def test_a_model_still_runs_after_its_mapped_pages_are_released(run_job, lm_job, open_model):
    job = run_job(*lm_job("llama"), "algorithm=none", "benchmark.enabled=false")
    runtime, opened = Runtime(read_ir(job.folder / "model"), EXACT), open_model(*lm_job("llama"))
    inputs = opened.predictor.collate([opened.predictor.prompt(tiny_lm.paragraphs(1, 0)[0])])

    def resident():
        mapped = psutil.Process().memory_maps()
        return sum(one.rss for one in mapped if one.path.startswith(str(job.folder)))

    before = runtime_logits(runtime, inputs)
    assert resident() > 0
    release_mapped_weights()
    assert resident() == 0
    assert (runtime_logits(runtime, inputs) == before).all()
