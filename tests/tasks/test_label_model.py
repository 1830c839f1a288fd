"""The zero-shot label model, on made-up vectors and a made-up teacher."""

import pytest
import torch
from torch.nn.functional import one_hot

from runner.plugins import UNLABELLED
from runner.tasks.zero_shot_classification.label_model import LabelModel, Space

ROWS, ASKED, WIDTH = 2000, 800, 32


def world(shares, *, apart, names_fit=True, distraction=0):
    """`distraction` splits the rows along the names' direction, in a way that is not the class."""
    torch.manual_seed(0)
    truth = torch.multinomial(torch.tensor(shares), ROWS, replacement=True)
    axes = torch.eye(WIDTH)
    centres, others = axes[: len(shares)], axes[-len(shares) :]
    rows = apart * centres[truth] + torch.randn(ROWS, WIDTH)
    rows += distraction * others[torch.randint(len(shares), (ROWS,))]
    names = (centres if names_fit else others) + 0.1 * torch.randn(len(shares), WIDTH)
    return truth, Space.of([(rows, names)])


def taught(truth, space, signal, bias=0.0, noise=1.0):
    model = LabelModel(space, torch.full((ROWS,), UNLABELLED))
    before = accuracy(model.logits, truth)
    answers = signal * one_hot(truth) + noise * torch.randn(model.logits.shape)
    answers[:, 0] += bias
    model.answers[:ASKED] = answers[:ASKED]
    model.refit()
    return before, accuracy(answers, truth), accuracy(model.logits, truth)


def accuracy(logits, truth):
    return (logits.argmax(1) == truth).float().mean().item()


def test_a_weak_and_biased_teacher_does_not_spoil_good_clusters():
    clusters, teacher, both = taught(*world([1.0] * 5, apart=4), signal=1, bias=1.5)
    assert teacher < 0.5 < 0.95 < clusters <= both + 0.01


@pytest.mark.parametrize(("signal", "noise"), [(3, 1), (6, 0.2), (12, 3)])
def test_a_good_teacher_overrules_clusters_that_are_not_the_classes(signal, noise):
    truth, space = world([1.0, 1.0], apart=3, names_fit=False, distraction=4)
    clusters, _, both = taught(truth, space, signal, noise=noise)
    assert clusters < 0.6 < 0.95 < both


def test_the_teacher_shows_that_one_class_has_most_rows():
    clusters, _, both = taught(*world([9.0, 1.0], apart=1.8), signal=2.5)
    assert clusters < 0.75 < 0.92 < both


def test_a_few_labels_overrule_the_names_for_the_other_rows_too():
    truth, space = world([1.0, 1.0], apart=3, names_fit=False)
    model = LabelModel(space, torch.where(torch.arange(ROWS) < 100, truth, UNLABELLED))
    model.refit()
    assert accuracy(model.logits[:100], truth[:100]) == 1
    assert accuracy(model.logits, truth) > 0.95


def test_rows_that_are_all_the_same_give_finite_logits():
    model = LabelModel(Space.of([(torch.ones(3, 4), torch.eye(4))]), torch.full((3,), UNLABELLED))
    model.answers[:, :2] = torch.tensor([5.0, -5.0])
    model.refit()
    assert model.logits.isfinite().all()
    assert (model.logits[:, 0] > model.logits[:, 1]).all()
