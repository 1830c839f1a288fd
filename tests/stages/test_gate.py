"""A gate that passes means that the model is safe to ship."""

import pytest
import tiny
import torch

from runner.core.errors import GateError

JOB = ("algorithm=none", "benchmark.enabled=false")


def test_a_model_that_always_predicts_one_class_fails_any_gate(run_job, tmp_path):
    network = tiny.classifier()
    with torch.no_grad():
        network.classifier.bias[1] = 100
    job = (f"model.id={tiny.save(network, tmp_path / 'model')}", *JOB)
    outcome = run_job(*job)
    assert outcome.metrics["accuracy_drop"] == 0
    assert "Do not ship it" in outcome.report.warnings

    file = tmp_path / "expected.yaml"
    writes = (f"gate.reference={file}", "gate.write_reference=true")
    for gate in (["gate.max_accuracy_drop=0.01"], ["gate.max_accuracy_drop=0"], writes):
        with pytest.raises(GateError, match="predicts one class for every row"):
            run_job(*job, *gate)
    assert not file.exists()
    file.write_text("accuracy: 0.5")
    with pytest.raises(GateError, match="predicts one class for every row"):
        run_job(*job, writes[0])


def with_labels_on(count, folder):
    rows = [(text, label * (n < count)) for n, (text, label) in enumerate(tiny.reviews(100, 2))]
    return f"data.path={tiny.write_splits(folder, validation=rows)}"


@pytest.mark.parametrize("count", [1, 19])
def test_too_few_labelled_rows_fail_a_gate_before_any_work(run_job, tmp_path, count):
    job = (*JOB, with_labels_on(count, tmp_path), f"cache.dir={tmp_path / 'cache'}")
    writes = (f"gate.reference={tmp_path / 'a.yaml'}", "gate.write_reference=true")
    for gate in (["gate.max_accuracy_drop=0.01"], writes):
        with pytest.raises(GateError, match=f"only {count} labelled evaluation row"):
            run_job(*job, *gate)
    assert not (tmp_path / "cache").exists()


def test_rows_that_cannot_resolve_the_budget_get_a_warning(run_job, tmp_path):
    job = (*JOB, with_labels_on(40, tmp_path))
    assert "cannot measure a drop" in run_job(*job, "gate.max_accuracy_drop=0.01").report.warnings
    assert "gate" not in run_job(*job, "gate.max_accuracy_drop=0.05").report.warnings


def test_evaluation_rows_of_one_class_fail_a_gate(run_job, tmp_path):
    data = tiny.write_splits(tmp_path, validation=tiny.reviews(100, 2)[::2])
    with pytest.raises(GateError, match="have one class"):
        run_job(*JOB, f"data.path={data}", "gate.max_accuracy_drop=0.05")


@pytest.mark.slow
def test_the_command_fails_such_a_gate_with_a_sentence(launch, tmp_path):
    process = launch(*JOB, with_labels_on(1, tmp_path / "data"), "gate.max_accuracy_drop=0.01")
    printed = process.communicate(timeout=600)[0]
    assert process.returncode == 1
    assert "Gate failed: The gate has only 1 labelled" in printed
    assert "Traceback" not in printed


RUINED = ("algorithm=movement_sparsity", "train.learning_rate=1.0", "benchmark.enabled=false")


def everything_said(command, folder, *overrides):
    """Returns the exit status, and the text of the console, the page and the card."""
    code, printed = command(*overrides, f"hydra.run.dir={folder}")
    files = (folder / "report.html", folder / "model/README.md")
    return code, [printed, *(file.read_text() for file in files)]


def test_a_model_that_compression_made_useless_fails_with_no_gate(command, tmp_path):
    code, texts = everything_said(command, tmp_path / "job", *RUINED)
    assert code == 1
    assert all("The gate failed." in text and "Do not ship it" in text for text in texts)


@pytest.mark.parametrize(("limit", "is_sure"), [(0.2, True), (0.015, False)])
def test_a_passed_gate_is_said_everywhere_with_its_doubts(command, tmp_path, limit, is_sure):
    code, texts = everything_said(command, tmp_path / "job", *JOB, f"gate.max_quality_drop={limit}")
    assert code == 0
    assert all("The gate passed." in text for text in texts)
    assert ["too few to be sure" not in text for text in texts] == [is_sure] * 3


def test_no_gate_is_not_called_a_passed_one(run_job):
    card = (run_job(*JOB).folder / "model/README.md").read_text()
    assert ("No gate was set" in card, "gate passed" in card) == (True, False)
