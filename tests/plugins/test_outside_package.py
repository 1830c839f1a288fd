"""The tasks, families and backend of tests/plugins/outside."""

import csv
import random
from pathlib import Path

import pytest
import tiny
import torch
import transformers

from runner.core.errors import GateError
from runner.records.result import Result
from runner.records.sweep import Sweep
from runner.report.files import write_report
from runner.runtime.openvino import read_ir

pytestmark = pytest.mark.usefixtures("outside_plugin")
PACKAGE = Path(__file__).parent / "outside/runner_outside"


def phrases(count, seed):
    generator = random.Random(seed)
    for _ in range(count):
        before, inside, after = (
            generator.choices(tiny.FILLER, k=generator.randint(0, 4)) for _ in "abc"
        )
        words = [*before, "good", *inside, "bad", *after]
        yield " ".join(words), words.index("good"), words.index("bad")


@pytest.fixture(scope="module")
def span_job(tmp_path_factory):
    torch.manual_seed(0)
    network = transformers.ElectraModel(tiny.config("electra", embedding_size=tiny.WIDTH))
    folder, header = tmp_path_factory.mktemp("spans"), ("text", "first", "last")
    data = tiny.write_splits(folder / "data", list(phrases(320, 1)), list(phrases(100, 2)), header)
    model = tiny.save(network, folder / "model")
    return f"model.id={model}", f"data.path={data}", "model.task=span_finding"


def test_the_task_and_the_family_are_short():
    for name in ("span_finding.py", "families.py"):
        assert len((PACKAGE / name).read_text().splitlines()) < 120


def test_they_are_pruned_gated_and_reported(run_job, span_job, tmp_path):
    recipes = ["[refit_pruning,quantization]", "[movement_sparsity,distillation]"]
    for number, recipe in enumerate(recipes):
        own = (f"algorithm={recipe}", "gate.max_quality_drop=0.05", "benchmark.enabled=true")
        job = run_job(*span_job, *own)
        metrics, folder = job.metrics, tmp_path / str(number)
        assert metrics["quality"] == metrics["exact_match"] > 0.9
        assert metrics["distance"] < 1.2
        assert metrics["num_neurons"] + metrics["num_heads"] < tiny.LAYERS * (
            tiny.NEURONS + tiny.HEADS
        )
        assert metrics["parameters"] < 0.85 * metrics["baseline_parameters"]
        (quality,) = (
            one["quality_metric"]
            for one in job.report.all("environment", "values")
            if "quality_metric" in one
        )
        folder.mkdir()
        Result(status="finished", metrics=metrics, quality_metric=quality, folder=folder).save()

    page, table = write_report(Sweep(jobs=["0", "1"], folder=tmp_path))
    assert page.read_text().count("Exact match") == 3  # a column, and the axes of two plots
    rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert [row["job"] for row in rows] == ["baseline", "0", "1"]
    assert float(rows[2]["quality"]) == metrics["exact_match"]


def test_their_gate_can_fail(run_job, span_job):
    ruined = ("algorithm=movement_sparsity", "train.learning_rate=1.0")
    with pytest.raises(GateError, match="Quality dropped"):
        run_job(*span_job, *ruined, "evaluation.metric=distance", "gate.max_quality_drop=0.05")


@pytest.mark.parametrize("backend", ["onnx", pytest.param("fx", marks=pytest.mark.slow)])
def test_several_outputs_keep_their_names_on_other_backends(run_job, span_job, backend):
    job = run_job(*span_job, "algorithm=none", f"backend={backend}", "benchmark.enabled=false")
    assert job.metrics["agreement"] == 1
    outputs = read_ir(job.folder / "model").outputs
    assert [min(port.names & {"start_logits", "end_logits"}) for port in outputs] == [
        "start_logits",
        "end_logits",
    ]


def test_a_task_and_a_backend_from_the_first_release_still_work(run_job):
    job = run_job(
        *("model.task=first_release", "backend=first_release", "gate.max_accuracy_drop=0.1"),
        *("algorithm=[refit_pruning,distillation,quantization]", "algorithm.max_drop=0.1"),
    )
    metrics = job.metrics
    assert metrics["quality"] == metrics["accuracy"] > 0.85
    assert metrics["quality_drop"] == metrics["accuracy_drop"]
    assert metrics["num_int8"] > 0
    assert "other" in job.report.all("warning", "code")


def test_an_algorithm_from_the_first_release_is_called_by_its_own_names(run_job):
    job = run_job("algorithm=qat", "+algorithm.first_release={}", "train.epochs=1")
    assert (job.metrics["settled"], job.metrics["lowered"]) == (1, 1)
    assert job.metrics["train/quantized_steps"] == 2
