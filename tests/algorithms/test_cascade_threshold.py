"""The cascade's confidence bound, on simulated answers whose true loss is known."""

import numpy as np
import pytest
import scipy

from runner.algorithms.cascade.threshold import Answers, choose, try_thresholds
from runner.plugins import Metric

ACCURACY, BUDGET, CONFIDENCE = Metric("accuracy"), 0.01, 0.9


def simulate(count, seed, *, by_labels):
    """Each model errs more often on a row with a small margin, and the first stage most."""
    generator = np.random.default_rng(seed)
    margins, labels = generator.random(count), generator.integers(4, size=count)

    def answers(errors):
        return np.where(generator.random(count) < errors * (1 - margins) ** 3, labels + 1, labels)

    baseline = answers(0.1 * by_labels)
    second = np.where(generator.random(count) < 0.002, baseline + 1, baseline)
    return Answers(answers(0.4), second, baseline, labels if by_labels else None, margins)


def true_loss(world, threshold):
    found = np.where(world.margins >= threshold, world.first, world.second)
    labels = world.baseline if world.labels is None else world.labels
    return (world.baseline == labels).mean() - (found == labels).mean()


@pytest.mark.parametrize("by_labels", [True, False])
def test_the_budget_is_exceeded_no_more_often_than_the_bound_allows(by_labels):
    world, trials, losses = simulate(400_000, 0, by_labels=by_labels), 40, []
    for seed in range(1, trials + 1):
        answers = simulate(2000, seed, by_labels=by_labels)
        chosen = choose(try_thresholds(answers, {ACCURACY: BUDGET}, CONFIDENCE), BUDGET)
        losses.append(true_loss(world, chosen.threshold if chosen else np.inf))
    assert np.sum(np.greater(losses, BUDGET)) <= round((1 - CONFIDENCE) * trials)
    assert np.median(losses) > BUDGET / 3  # it does spend the budget


def test_without_labels_the_bound_is_clopper_and_pearsons():
    answers = simulate(1000, 1, by_labels=False)
    for point in try_thresholds(answers, {ACCURACY: BUDGET}, CONFIDENCE):
        changed = round(point.drop * 1000)
        expected = scipy.stats.beta.ppf(CONFIDENCE, changed + 1, 1000 - changed)
        assert point.bound == pytest.approx(expected)


def test_no_threshold_passes_that_ruins_a_rare_class():
    labels = np.r_[np.arange(3980) % 2, np.full(20, 2)]
    margins = np.r_[np.linspace(0, 1, 3980), np.full(20, 0.3)]
    answers = Answers(labels % 2, labels, labels, labels, margins)
    points = try_thresholds(answers, {ACCURACY: BUDGET}, CONFIDENCE)
    assert points[-1].bound < BUDGET
    assert 0.3 < choose(points, BUDGET).threshold < 0.4


def near_miss(lost, first_errors):
    """The second stage changes `lost` of 500 answers, and the first some of its less sure ones."""
    labels, rows = np.arange(500) % 2, np.arange(500)
    first = np.where((rows >= 100) & (rows < 100 + first_errors), 1 - labels, labels)
    second = np.where(rows < lost, 1 - labels, labels)
    answers = Answers(first, second, labels, labels, rows / 500)
    return try_thresholds(answers, {ACCURACY: BUDGET}, CONFIDENCE)


def test_after_a_near_miss_the_first_stage_answers_only_what_costs_nothing_more():
    points = near_miss(lost=3, first_errors=10)
    chosen = choose(points, BUDGET)
    assert not points[0].passes
    assert (chosen.bound, chosen.early_share) == (points[0].bound, pytest.approx(0.78, abs=0.06))


def test_a_second_stage_that_is_over_the_budget_gets_no_first_stage():
    assert choose(near_miss(lost=6, first_errors=0), BUDGET) is None
