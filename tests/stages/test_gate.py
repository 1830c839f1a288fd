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
