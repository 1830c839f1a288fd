import math

import numpy as np
import pytest
import torch

from runner.algorithms.distillation.distiller import hidden_loss, logit_loss

PRUNED = ("algorithm=[movement_sparsity,distillation]", "train.epochs=1", "train.precision=f32")


def test_the_logit_loss_is_the_teachers_divergence_times_t_squared():
    teacher = torch.tensor([[2 * math.log(3), 0], [0, 0]])  # 3/4 and 1/4 at T = 2
    divergence = 0.75 * math.log(0.75 / 0.5) + 0.25 * math.log(0.25 / 0.5)
    assert logit_loss(torch.zeros(2, 2), teacher, 2).item() == pytest.approx(4 * divergence / 2)


def test_each_layer_counts_alike_whatever_its_scale():
    teacher = torch.ones(5, 2, 3) * torch.tensor([1.0, 100.0])[:, None]
    student = teacher * torch.tensor([1.0, 1.5])[:, None]
    assert hidden_loss(student, teacher).item() == pytest.approx(0.25 / 2)


def test_the_loss_is_the_stated_mix(run_job):
    report = run_job(*PRUNED, "algorithm.alpha=0.7", "algorithm.hidden_weight=3").report
    task, logits, hidden = (
        np.array(report.curve(f"{name}_loss")) for name in ("task", "distillation", "hidden")
    )
    np.testing.assert_allclose(
        report.curve("loss"), 0.3 * task + 0.7 * logits + 3 * hidden, rtol=1e-5
    )
    # At first the student is the teacher, so a row paired with another's outputs would show.
    assert logits[0] < 1e-6
    assert hidden[0] < 1e-5
    assert hidden[-1] > 1e-2


def test_stored_outputs_teach_as_the_live_teacher_does(run_job):
    stored, live = run_job(*PRUNED), run_job(*PRUNED, "algorithm.max_stored_gb=0")
    assert any("runs in every step" in note for note in live.report.all("note", "text"))
    np.testing.assert_allclose(stored.report.curve("loss"), live.report.curve("loss"), atol=1e-3)
    assert "teacher" in run_job(*PRUNED, "algorithm.target_sparsity=0.3").report.reused


def test_logits_alone_on_the_rows_alone(run_job):
    outcome = run_job(*PRUNED, "algorithm.hidden_weight=0", "algorithm.spans_per_row=0")
    assert len(outcome.report.curve("distillation_loss")) == 10
    assert outcome.report.curve("hidden_loss") == []
