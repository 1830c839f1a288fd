import numpy as np
import pytest

from runner.measure.quality import compare, defect, paired_interval


def logits(predictions):
    return np.eye(2)[predictions]


def test_rows_are_compared_in_pairs_and_unlabelled_ones_only_for_agreement():
    labels = np.array([0, 0, 1, 1, 1, -1])
    metrics = compare(logits([1, 1, 1, 1, 1, 0]), logits([0, 0, 0, 1, 1, 0]), labels)
    assert (metrics["accuracy"], metrics["baseline_accuracy"]) == (0.6, 0.8)
    assert (metrics["accuracy_drop"], metrics["eval_samples"]) == (0.2, 5)
    assert metrics["agreement"] == 0.5
    assert metrics["eval_loss"] == pytest.approx(np.log(1 + np.e) - 0.6)


@pytest.mark.parametrize(("lost", "gained", "rows"), [(0.03, 0.02, 872), (0.08, 0.01, 200)])
def test_the_interval_holds_the_true_drop_95_times_in_100(lost, gained, rows):
    draws = np.random.default_rng(0).multinomial(rows, [lost, gained, 1 - lost - gained], 3000)
    intervals = np.array([paired_interval(b, c, rows) for b, c, _ in draws])
    covered = (intervals[:, 0] <= lost - gained) & (lost - gained <= intervals[:, 1])
    assert 0.935 < covered.mean() < 0.965


def test_equal_predictions_on_few_rows_leave_doubt():
    low, high = paired_interval(0, 0, 20)
    assert low < -0.05 < 0.05 < high


def test_useless_outputs_are_named():
    labels = np.arange(200) % 2
    assert defect(logits(labels), labels) is None
    assert "one class" in defect(logits(labels * 0), labels)
    assert "chance" in defect(logits(np.arange(200) // 2 % 2), labels)
    assert "chance" in defect(logits(1 - labels), labels)
