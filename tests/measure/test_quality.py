from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import running
from scipy import stats
from sklearn import metrics as reference

from runner.config import EvaluationConfig
from runner.core.events import Reporter
from runner.measure.quality import Paired, agresti_min_interval, defect
from runner.plugins import Example, Metric
from runner.tasks.multi_label_classification.task import MultiLabelClassification
from runner.tasks.supervised.classification import ACCURACY
from runner.tasks.text_classification.task import TextClassification
from runner.tasks.text_regression.task import TextRegression


def scores(kind, labels, logits, baseline, metric=0):
    """Scores rows that are only their labels."""

    class OfLabels(kind):
        def __init__(self):
            self.labels = [""] * logits.shape[1]
            self.reporter = Reporter(lambda event: None)
            self.config = SimpleNamespace(evaluation=EvaluationConfig())

        def unit_labels(self):
            return labels

    examples = [Example(0, 1, label) for label in labels]
    task, predictor = OfLabels(), object.__new__(kind.predictor_class)  # which only decodes
    predictor.labels = task.labels
    opened = SimpleNamespace(task=task, predictor=predictor, eval_examples=examples)
    both = [one.astype(np.float32) for one in (logits, baseline)]
    return running.scores(opened, *both, kind.quality_metrics[metric].name)


def test_rows_are_compared_in_pairs_and_unlabelled_ones_only_for_agreement():
    found, baseline = np.eye(2)[[1, 1, 1, 1, 1, 0]], np.eye(2)[[0, 0, 0, 1, 1, 0]]
    metrics = scores(TextClassification, [0, 0, 1, 1, 1, -1], found, baseline)
    assert (metrics["accuracy"], metrics["baseline_accuracy"]) == (0.6, 0.8)
    assert (metrics["accuracy_drop"], metrics["eval_samples"]) == (0.2, 5)
    assert metrics["agreement"] == 0.5
    assert metrics["eval_loss"] == pytest.approx(np.log(1 + np.e) - 0.6)
    for end in ("", "_drop", "_drop_low", "_drop_high"):
        assert metrics[f"quality{end}"] == metrics[f"accuracy{end}"]


def test_without_labels_the_quality_is_the_likeness_to_the_baseline():
    found, baseline = np.eye(2)[[1] * 3 + [0] * 97], np.eye(2)[[0] * 100]
    metrics = scores(TextClassification, [-1] * 100, found, baseline)
    assert (metrics["quality"], metrics["baseline_quality"], metrics["quality_drop"]) == (
        0.97,
        1,
        0.03,
    )
    interval = metrics["quality_drop_low"], metrics["quality_drop_high"]
    assert interval == pytest.approx((0.0062, 0.0852), abs=1e-4)  # Clopper and Pearson's
    assert "accuracy" not in metrics

    values = np.random.default_rng(0).normal(size=(200, 1))
    assert scores(TextRegression, [-1] * 200, values, values)["quality"] == 1
    # A correlation would miss that every score has moved.
    shifted = scores(TextRegression, [-1] * 200, values + 1, values)
    assert shifted["concordance"] == pytest.approx(2 * values.var() / (2 * values.var() + 1))


def test_a_classifiers_metrics_are_scikit_learns():
    generator = np.random.default_rng(0)
    labels = generator.choice(8, 300, p=[0.4, 0.3, 0.1, 0.1, 0.05, 0.03, 0.02, 0])
    found, baseline = generator.normal(size=(2, 300, 8)) + 2 * np.eye(8)[labels]
    metrics = scores(TextClassification, labels.tolist(), found, baseline, metric=1)
    for prefix, logits in (("", found), ("baseline_", baseline)):
        expected = reference.f1_score(labels, logits.argmax(1), average="macro", zero_division=0)
        assert metrics[f"{prefix}macro_f1"] == metrics[f"{prefix}quality"] == expected
        top5 = reference.top_k_accuracy_score(labels, logits, k=5, labels=range(8))
        assert metrics[f"{prefix}accuracy_top5"] == top5
    assert metrics["accuracy_drop"] == pytest.approx(
        metrics["baseline_accuracy"] - metrics["accuracy"]
    )


def test_multi_label_metrics_are_scikit_learns():
    generator = np.random.default_rng(0)
    flags = generator.random((300, 5)) < [0.5, 0.2, 0.1, 0.02, 0]
    found, baseline = generator.normal(size=(2, 300, 5)) + 3 * flags - 2
    labels = [tuple(np.flatnonzero(row).tolist()) for row in flags]
    metrics = scores(MultiLabelClassification, labels, found, baseline)
    assert () in labels
    assert metrics["eval_samples"] == 300
    for average in ("micro", "macro"):
        expected = reference.f1_score(flags, found > 0, average=average, zero_division=0)
        assert metrics[f"{average}_f1"] == pytest.approx(expected)


def test_regression_metrics_are_scipys_and_an_errors_drop_is_its_relative_rise():
    generator = np.random.default_rng(0)
    labels = generator.integers(-2, 3, 300).astype(float)  # -1 is a score like any other
    found, baseline = labels + generator.normal(size=(2, 300)) * [[0.6], [0.5]]
    rows = [(label,) for label in labels]
    metrics = scores(TextRegression, rows, found[:, None], baseline[:, None], metric=2)
    errors = [reference.root_mean_squared_error(labels, one) for one in (found, baseline)]
    assert metrics["eval_samples"] == 300
    assert metrics["spearman"] == pytest.approx(stats.spearmanr(found, labels).statistic)
    assert metrics["pearson"] == pytest.approx(stats.pearsonr(found, labels).statistic)
    assert metrics["quality"] == metrics["rmse"] == pytest.approx(errors[0])
    assert metrics["quality_drop"] == pytest.approx(errors[0] / errors[1] - 1, rel=1e-4)


@pytest.mark.parametrize(("lost", "gained", "rows"), [(0.03, 0.02, 872), (0.08, 0.01, 200)])
def test_the_interval_holds_the_true_drop_95_times_in_100(lost, gained, rows):
    draws = np.random.default_rng(0).multinomial(rows, [lost, gained, 1 - lost - gained], 3000)
    intervals = np.array([agresti_min_interval(b, c, rows) for b, c, _ in draws])
    covered = (intervals[:, 0] <= lost - gained) & (lost - gained <= intervals[:, 1])
    assert 0.935 < covered.mean() < 0.965


def test_a_bootstrapped_interval_is_paired():
    """For a mean it must be about the paired t interval, however much the rows differ."""
    generator = np.random.default_rng(0)
    baseline = 100 * generator.normal(size=400)
    found = baseline - 0.3 + generator.normal(size=400)
    mean = Metric("mean", lambda predictions, labels: predictions.mean())
    expected = stats.ttest_rel(baseline, found).confidence_interval()
    assert Paired(mean, found, baseline, np.zeros(400)).interval() == pytest.approx(
        expected, abs=0.015
    )


def test_equal_predictions_on_few_rows_leave_doubt():
    low, high = agresti_min_interval(0, 0, 20)
    assert low < -0.05 < 0.05 < high


@pytest.mark.parametrize("gained", [0, 1])
def test_a_bootstrap_of_few_changes_leaves_doubt(gained):
    baseline, found = np.zeros(18), np.arange(18) < gained
    mean = Metric("f1", lambda predictions, labels: predictions * 1.0)
    low, high = Paired(mean, found, baseline, np.ones(18)).interval()
    assert high == pytest.approx(-gained / 18 + 1.96 / 20, abs=1e-4)
    assert low <= -gained / 18 - 1.959 / 20


def test_the_doubt_goes_by_sentences_and_not_by_their_words():
    mean, words = Metric("f1", lambda predictions, labels: predictions.mean()), np.ones(360)
    paired = Paired(mean, words, words.copy(), np.ones(360), groups=np.arange(360) // 20)
    assert paired.interval() == pytest.approx((-1.96 / 20, 1.96 / 20), abs=1e-4)


def test_a_likeness_that_is_perfect_on_few_rows_can_only_be_lower():
    same, answers = Metric("agreement", lambda found, true: (found == true) * 1.0), np.arange(18)
    interval = Paired(same, answers.copy(), answers, answers).interval()
    assert interval == pytest.approx((0, 1.96 / 20), abs=1e-4)


def test_useless_outputs_are_named():
    labels = np.arange(200) % 2
    assert defect(ACCURACY, labels, labels) is None
    assert "one class" in defect(ACCURACY, labels * 0, labels)
    assert "one class" in defect(ACCURACY, labels * 0, None)
    assert "chance" in defect(ACCURACY, np.arange(200) // 2 % 2, labels)
    assert "chance" in defect(ACCURACY, 1 - labels, labels)
    spearman, _, rmse = TextRegression.quality_metrics
    values, noise = np.random.default_rng(0).normal(size=(2, 200))
    for metric in (spearman, rmse):
        assert defect(metric, values + noise, values) is None
        assert "chance" in defect(metric, -values, values)


@pytest.mark.parametrize("metric", MultiLabelClassification.quality_metrics, ids=lambda m: m.name)
def test_resampling_counts_gives_the_interval_that_resampling_rows_does(metric):
    chances = np.random.default_rng(0).random((3, 80, 12))
    labels = chances[0] < 0.2
    found, baseline = labels ^ (chances[1] < 0.1), labels ^ (chances[2] < 0.05)
    by_rows = Paired(replace(metric, totals=None), found, baseline, labels).interval()
    assert Paired(metric, found, baseline, labels).interval() == pytest.approx(by_rows)
