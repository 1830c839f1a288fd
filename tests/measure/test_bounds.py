import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import ndcg_score

from runner.measure import bounds
from runner.measure.quality import Paired
from runner.plugins import Metric
from runner.tasks.retrieval.metrics import NDCG
from runner.tasks.retrieval.tuning import lost_quality

ACCURACY = Metric("accuracy")


def answers(accuracy, rows, generator):
    """Every label is 1."""
    return (generator.random(rows) < accuracy).astype(int)


def test_a_bound_holds_as_often_as_it_says():
    generator, holds = np.random.default_rng(0), []
    for _ in range(1000):
        both = (answers(accuracy, 600, generator) for accuracy in (0.88, 0.9))
        holds.append(bounds.of_pair(Paired(ACCURACY, *both, np.ones(600)), 0.8).bound >= 0.02)
    assert np.mean(holds) == pytest.approx(0.8, abs=0.04)


def test_a_bound_on_a_mean_loss_is_the_normal_one():
    losses = np.random.default_rng(0).exponential(0.01, 300)
    expected = stats.norm.interval(0.6, losses.mean(), stats.sem(losses))[1]
    assert bounds.of_losses(losses, 0.8).bound == pytest.approx(expected)


def test_where_less_is_better_a_lower_error_shows_memorised_rows():
    error = Metric("mae", lambda found, true: abs(found - true), greater_is_better=False)
    paired = Paired(error, np.full(9, 0.3), np.full(9, 0.3), np.zeros(9))
    assert bounds.is_memorised(paired, bounds.Level(0.5, 0.01))
    assert not bounds.is_memorised(paired, bounds.Level(0.1, 0.01))


@pytest.mark.parametrize(("accuracy", "is_memorised"), [(0.99, True), (0.9, False), (0.8, False)])
def test_a_baseline_has_memorised_rows_only_if_it_does_clearly_better_there(accuracy, is_memorised):
    generator = np.random.default_rng(1)
    elsewhere = bounds.Level.of(ACCURACY, answers(0.9, 800, generator), np.ones(800))
    here = answers(accuracy, 1000, generator)
    assert (
        bounds.is_memorised(Paired(ACCURACY, here, here, np.ones(1000)), elsewhere) == is_memorised
    )


def test_the_loss_on_tuning_queries_is_scikit_learns():
    generator = np.random.default_rng(0)
    relevant = np.eye(40, 60)
    baseline = generator.normal(size=relevant.shape) + 2 * relevant
    scores = baseline + generator.normal(size=relevant.shape)
    lost = ndcg_score(relevant, baseline, k=10) - ndcg_score(relevant, scores, k=10)
    found = lost_quality(NDCG, scores, baseline, [{query: 1} for query in range(40)])
    assert found.mean() == pytest.approx(lost)
