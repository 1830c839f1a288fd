import math

import numpy as np
import pytest
import torch

from runner.algorithms.distillation.distiller import hidden_loss, logit_loss
from runner.algorithms.distillation.teacher import StoredTeacher, open_teacher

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


def test_stored_and_live_teachers_give_the_baselines_outputs(new_training):
    training, rows = new_training(), [7, 300, 12]
    teachers = [open_teacher(training, [1, 3], max_bytes) for max_bytes in (1e9, 0)]
    assert [isinstance(teacher, StoredTeacher) for teacher in teachers] == [True, False]
    with torch.no_grad():
        alone = [
            training.network(**training.inputs([row]), output_hidden_states=True) for row in rows
        ]
        training.network.classifier.weight.zero_()  # the student moves on
    expected = torch.cat(
        [torch.stack([out.hidden_states[n][0] for n in (1, 3)], 1) for out in alone]
    )
    for logits, hidden in (teacher(rows) for teacher in teachers):
        torch.testing.assert_close(logits, torch.cat([out.logits for out in alone]))
        torch.testing.assert_close(hidden, expected.bfloat16())


def test_another_student_reuses_the_teachers_outputs(run_job):
    run_job(*PRUNED, "algorithm.alpha=0.7", "algorithm.hidden_weight=3")
    reused = run_job(*PRUNED, "algorithm.target_sparsity=0.3").report.reused
    assert "teacher" in reused
    assert "train" not in reused


def test_logits_alone_on_the_rows_alone(run_job):
    outcome = run_job(*PRUNED, "algorithm.hidden_weight=0", "algorithm.spans_per_row=0")
    assert len(outcome.report.curve("distillation_loss")) == 10
    assert outcome.report.curve("hidden_loss") == []
