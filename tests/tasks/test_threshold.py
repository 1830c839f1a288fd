"""`evaluation.threshold`: the rows that a user's threshold accepts, before and after."""

import csv

import numpy as np
import pytest
import scipy
import tiny
from hypothesis import given
from hypothesis import strategies as st

from runner import Predictor, UserError
from runner.report import summary
from runner.tasks.supervised.acceptance import equivalent_threshold

PRUNED = ("algorithm=refit_pruning", "algorithm.target_sparsity=0.7", "runtime.precision=f32")


def answers(job, texts):
    found = Predictor.load(job.folder / "model").predict(texts)
    return tuple(np.array([answer[key] for answer in found]) for key in ("prediction", "score"))


def test_the_figures_are_those_of_the_deployed_models(run_job, configure, tmp_path):
    rows = tiny.reviews(100, seed=2)
    other = {"positive": "negative", "negative": "positive"}
    # Every tenth label is wrong, and every seventh is missing.
    labels = [other[label] if row % 10 == 0 else label for row, (_, label) in enumerate(rows)]
    labels = np.array(["" if row % 7 == 0 else label for row, label in enumerate(labels)])
    texts = [text for text, _ in rows]
    validation = list(zip(texts, labels, strict=True))
    data = f"data.path={tiny.write_splits(tmp_path, tiny.reviews(320, seed=1), validation)}"
    before = answers(run_job(data, "algorithm=none", PRUNED[-1]), texts)
    threshold = float(np.sort(before[1])[39:41].mean())
    overrides = (data, *PRUNED, f"evaluation.threshold={threshold}")
    job = run_job(*overrides, may_fail=True)
    after, metrics = answers(job, texts), job.metrics

    for prefix, (predictions, scores) in (("", after), ("baseline_", before)):
        accepted = scores >= threshold
        wrong = (predictions != labels)[accepted & (labels != "")]
        assert metrics[f"{prefix}coverage"] == accepted.mean()
        assert metrics[f"{prefix}accepted_error"] == wrong.mean() > 0
        count = accepted.sum()
        assert metrics[f"{prefix}coverage_low"] == pytest.approx(
            scipy.stats.beta.ppf(0.025, count, len(accepted) - count + 1)
        )
    crossed = (after[1] >= threshold) != (before[1] >= threshold)
    assert metrics["crossed_rows"] == crossed.sum() > 0
    assert (after[1] >= metrics["equivalent_threshold"]).mean() == metrics["baseline_coverage"]
    assert metrics["score_shift"] == pytest.approx((after[1] - before[1]).mean(), abs=1e-5)

    with (job.folder / "changed_rows.csv").open(encoding="utf-8-sig") as file:
        listed = list(csv.DictReader(file))
    changed = after[0] != before[0]
    assert [row["text"] for row in listed] == np.array(texts)[crossed | changed].tolist()
    assert [bool(row["crossed"]) for row in listed] == crossed[crossed | changed].tolist()
    for name, (_, scores) in (("score", after), ("baseline_score", before)):
        written = [float(row[name]) for row in listed]
        assert written == pytest.approx(scores[crossed | changed], abs=1e-5)
    assert job.result.facts.changed_rows == changed.sum()
    notes = " ".join(summary.notes(job.result, configure(*overrides)))
    assert f"a threshold of {metrics['equivalent_threshold']} restores" in notes
    assert "Rows accepted" in [line[0] for line in summary.comparison(job.result)]


def test_without_a_threshold_the_job_still_says_how_far_the_scores_moved(run_job):
    job = run_job(*PRUNED, may_fail=True)
    assert job.metrics["score_rmse"] >= abs(job.metrics["score_shift"]) > 0
    assert "coverage" not in job.metrics
    assert "set evaluation.threshold" in job.result.facts.findings[0]


def test_no_labels_and_no_accepted_row_give_no_error_rate(run_job, classifier_folder, tmp_path):
    texts = tiny.write_csv(tmp_path / "a.csv", [row[:1] for row in tiny.reviews(60, 3)], ["text"])
    job = (f"model.id={classifier_folder}", f"data.path={texts}", "algorithm=none")
    metrics = run_job(*job, "evaluation.threshold=1").metrics
    assert (metrics["coverage"], metrics["equivalent_threshold"]) == (0, 1)
    assert "accepted_error" not in metrics


def test_a_threshold_is_refused_for_other_tasks_and_outside_a_scores_range(
    run_job, delivered, configure
):
    model, _, data = delivered("ratings")
    with pytest.raises(UserError, match="is for classifiers"):
        run_job(
            *(f"evaluation.reference={model}", f"model.id={model}", *data),
            *("algorithm=none", "evaluation.threshold=0.9"),
        )
    with pytest.raises(UserError, match=r"evaluation\.threshold"):
        configure("evaluation.threshold=90")


@given(st.lists(st.sampled_from([0.5, 0.9, 0.90001, 0.99, 1.0]), min_size=1), st.integers(0, 9))
def test_no_threshold_comes_nearer_to_the_old_share(scores, wanted):
    scores = np.array(scores)
    found = equivalent_threshold(scores, wanted, 0.9)
    misses = [abs((scores >= other).sum() - wanted) for other in (*scores, 1)]
    assert 0 < found <= 1
    assert abs((scores >= found).sum() - wanted) == min(misses)
