import os
from pathlib import Path

import pytest

import runner

pytestmark = pytest.mark.slow


def test_distilbert_in_int8_on_sst2(tmp_path):
    data = Path(os.environ.get("DATA", "data")) / "sst2"
    if not data.is_dir():
        pytest.skip("set DATA to a folder that has sst2/")
    job = ["model=distilbert", "algorithm=quantization", "runtime.precision=f32"]
    metrics = runner.run([*job, f"data.path={data}", f"output_dir={tmp_path}"]).metrics
    assert metrics["baseline_accuracy"] == 790 / 872
    assert metrics["accuracy_drop"] <= 0.01
    assert metrics["baseline_size_mb"] == pytest.approx(267.8, rel=0.005)
    assert metrics["size_mb"] == pytest.approx(67.6, rel=0.01)


def test_the_demo_makes_bert_smaller(tmp_path):
    result = runner.run(["model=bert", "algorithm=movement_sparsity", f"output_dir={tmp_path}"])
    assert result.metrics["size_mb"] <= 0.6 * result.metrics["baseline_size_mb"]
    assert result.warnings == []
