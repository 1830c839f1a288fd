"""The tasks, families and backend of tests/plugins/outside."""

import csv
import random
from pathlib import Path

import pytest
import tiny
import torch
import transformers

import runner
from runner import predict
from runner.core.errors import GateError
from runner.networks.store import restore_network, save_network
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
    for name in ("span_finding/task.py", "span_finding/predictor.py", "families.py"):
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
        quality = job.result.quality_metric
        folder.mkdir()
        Result(status="finished", metrics=metrics, quality_metric=quality, folder=folder).save()

    output = tmp_path / "predictions.csv"
    data = span_job[1].removeprefix("data.path=")
    predict.main(
        [str(job.folder), f"{data}/validation.csv", "-o", str(output), "data.text_column=text"]
    )
    rows = list(csv.DictReader(output.read_text().splitlines()))
    right = [(row["model_first"], row["model_last"]) == (row["first"], row["last"]) for row in rows]
    assert sum(right) / len(rows) == metrics["exact_match"]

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


def test_a_backend_takes_pruning_and_int8_within_a_budget(run_job):
    job = run_job(
        "backend=plain_ir", "algorithm=[refit_pruning,quantization]", "algorithm.max_drop=0.1"
    )
    assert job.metrics["accuracy"] > 0.85
    assert job.metrics["num_int8"] > 0


def accuracy_in_torch(network, folder):
    texts, labels = zip(*tiny.reviews(100, seed=2), strict=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(list(texts), padding=True, return_tensors="pt")
    classes = network(inputs["input_ids"], inputs["attention_mask"])["logits"].argmax(1).tolist()
    return sum(tiny.CLASSES[one] == label for one, label in zip(classes, labels, strict=True)) / 100


def test_a_student_that_no_library_can_load_is_distilled_delivered_and_loaded_again(run_job):
    job = run_job(
        "algorithm=[bag_student,distillation]", "train.learning_rate=0.05", "runtime.precision=f32"
    )
    assert job.metrics["accuracy"] > 0.85
    assert job.metrics["parameters"] < job.metrics["baseline_parameters"] / 10
    assert "The student is a bag of" in (job.folder / "model/README.md").read_text()
    network = runner.load(job.folder)
    assert type(network).__name__ == "Bag"
    assert accuracy_in_torch(network, job.folder / "model") == job.metrics["accuracy"]
    answers = runner.Predictor.load(job.folder).predict(["good great", "bad awful"])
    assert [answer["prediction"] for answer in answers] == ["positive", "negative"]


def test_a_network_that_lost_blocks_is_stored_with_that_shape(run_job, classifier_folder):
    job = run_job("algorithm=first_block", "runtime.precision=f32", may_fail=True)
    network = runner.load(job.folder)
    assert len(network.bert.encoder.layer) == 1 < network.config.num_hidden_layers
    assert accuracy_in_torch(network, job.folder / "model") == job.metrics["accuracy"]
    # A resumed run restores its checkpoint into the network that it started from.
    dense = transformers.AutoModelForSequenceClassification.from_pretrained(classifier_folder)
    restore_network(dense, job.folder / "torch")
    torch.testing.assert_close(dense.state_dict(), network.state_dict())


def test_a_network_that_no_plugin_describes_is_refused_and_not_stored_wrongly(tmp_path):
    with pytest.raises(runner.UserError, match=r"Register a runner\.plugins\.Structure"):
        save_network(_with_config(torch.nn.Linear(2, 2)), tmp_path)


def _with_config(network):
    network.config = tiny.config("bert")
    return network
