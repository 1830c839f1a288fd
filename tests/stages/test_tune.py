import csv

import numpy as np
import pytest
import tiny
from optimum.intel import OVModelForSequenceClassification
from transformers import AutoTokenizer

import runner
from runner.algorithms.distillation.distiller import Distiller
from runner.stages.evaluate import Evaluate

TUNED = ("tuning.enabled=true", "gate.max_quality_drop=0.1", "runtime.precision=f32")


@pytest.fixture
def seen(monkeypatch):
    """The features of the rows that a job trained on, and of those that it tuned on."""
    rows, start, logits = {}, Distiller.start, Evaluate.baseline_logits

    def keep_trained(self, training):
        rows["trained"] = [row.features for row in training.examples]
        start(self, training)

    def keep_tuned(self, job, examples, *engine):
        if examples is not job.baseline.eval_examples:
            rows["tuned"] = list(examples)
        return logits(self, job, examples, *engine)

    monkeypatch.setattr(Distiller, "start", keep_trained)
    monkeypatch.setattr(Evaluate, "baseline_logits", keep_tuned)
    return rows


def accuracy(folder, examples):
    model = OVModelForSequenceClassification.from_pretrained(
        folder, ov_config={"INFERENCE_PRECISION_HINT": "f32"}
    )
    inputs = AutoTokenizer.from_pretrained(folder).pad([row.features for row in examples])
    logits = model(**{name: np.array(values) for name, values in inputs.items()}).logits
    return np.mean(logits.argmax(-1) == [row.label for row in examples])


def test_tuning_rows_are_scored_and_never_trained_on(run_job, seen):
    cut = ("algorithm=[refit_pruning,distillation]", "algorithm.target_sparsity=0.9")
    job = run_job(*TUNED, *cut, "tuning.only=true", "train.max_steps=2")
    assert not any(row.features in seen["trained"] for row in seen["tuned"])
    assert (job.metrics["tuning_samples"], job.metrics["train/steps"]) == (len(seen["tuned"]), 2)
    assert "quality" not in job.metrics
    baseline = run_job("algorithm=none").folder / "model"
    lost = accuracy(baseline, seen["tuned"]) - accuracy(job.folder / "model", seen["tuned"])
    assert job.metrics["tuning_quality_drop"] == pytest.approx(lost)
    bound = job.metrics["tuning_quality_drop_bound"]
    assert bound > lost
    assert job.metrics["tuning_budget_used"] == pytest.approx(bound / 0.1)


def test_rows_too_few_for_any_bound_promise_nothing(run_job):
    job = run_job(*TUNED, "algorithm=none", "gate.max_quality_drop=0.01")
    assert job.metrics["tuning_quality_drop_bound"] > 0.01
    assert (job.metrics["tuning_budget_used"], job.result.facts.tuning.is_promised) == (0, False)
    assert "too few to promise" in (job.folder / "model/README.md").read_text()


def test_a_job_notices_that_the_baseline_memorised_the_tuning_rows(
    run_job, reviews_folder, tmp_path
):
    """A third of the evaluation labels are wrong, so the baseline does better on its own rows."""
    rows = tiny.reviews(150, seed=2)
    noisy = [(text, rows[n - (n > 100)][1]) for n, (text, _) in enumerate(rows)]
    with (reviews_folder / "train.csv").open() as file:
        data = tiny.write_splits(tmp_path / "data", list(csv.reader(file))[1:], noisy)
    own = run_job("algorithm=none").folder / "baseline"
    (own / "held_out.json").unlink()
    job = (*TUNED, f"model.id={own}", "algorithm=none")
    assert run_job(*job, f"data.path={data}").result.facts.tuning.are_memorised
    assert not run_job(*job).result.facts.tuning.are_memorised


@pytest.mark.parametrize("kind", ["tagger", "embedder", "reranker"])
def test_each_task_keeps_its_tuning_rows_from_training(run_job, delivered, seen, kind):
    _, job, overrides = delivered(kind)
    model = next(one for one in job.result.overrides if one.startswith("model.id"))
    own = (*overrides, model, *TUNED, "tuning.rows=20", "algorithm=[refit_pruning,distillation]")
    metrics = run_job(*own, "train.max_steps=1", "tuning.only=true").metrics
    unseen = [row for row in seen["tuned"] if row.features not in seen["trained"]]
    # With so small a vocabulary, two different short texts can have the same tokens.
    assert len(unseen) + 1 >= metrics["tuning_samples"] >= 15
    assert len(seen["trained"]) > 2 * metrics["tuning_samples"]
    assert metrics["tuning_quality_drop_bound"] > metrics["tuning_quality_drop"]


def test_tuning_is_refused_where_it_cannot_work(run_job, lm_job):
    with pytest.raises(runner.UserError, match="would score no rows"):
        run_job("tuning.only=true")
    with pytest.raises(runner.UserError, match="no tuning rows"):
        run_job(*lm_job("llama"), "algorithm=none", "tuning.enabled=true")


def test_a_cascade_goes_on_a_pruned_model_that_pads_without_training_again(run_job):
    point = (*TUNED, "export.min_length=auto", "train.max_steps=3", "gate.max_quality_drop=0.5")
    algorithms = "refit_pruning,distillation,quantization"
    run_job(*point, f"algorithm=[{algorithms}]")
    job = run_job(*point, f"algorithm=[{algorithms},cascade]", "algorithm.lookup_steps=60")
    assert {"train", "compress"} <= set(job.report.reused)
    assert job.metrics["early_share"] > 0.15
    assert job.metrics["tuning_quality_drop"] == pytest.approx(job.result.facts.cascade.chosen.drop)
