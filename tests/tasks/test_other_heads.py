"""Multi-label, regression and one-logit heads, from the data to the delivered model."""

import csv
import functools
import json

import numpy as np
import pytest
import tiny
import transformers
import yaml
from optimum.intel import OVModelForSequenceClassification
from scipy import stats
from sklearn.metrics import f1_score

import runner
from runner import UserError
from runner.core.errors import GateError

KINDS = {"multi_label": "micro_f1", "regression": "spearman", "binary": "accuracy"}
QUICK = ("runtime.precision=f32", "benchmark.enabled=false")


@pytest.fixture(scope="module")
def data(tmp_path_factory, reviews_folder):
    return {
        "multi_label": tiny.write_topics(tmp_path_factory.mktemp("topics")),
        "regression": tiny.write_ratings(tmp_path_factory.mktemp("ratings")),
        "binary": reviews_folder,
    }


@pytest.fixture(scope="module")
def fine_tuned(run_job, data):
    """A job that gives a bare encoder a new head. It is not told the task."""
    return functools.cache(
        lambda kind: run_job(
            *("algorithm=none", f"data.path={data[kind]}", *QUICK),
            f"finetune.single_logit={kind == 'binary'}",
        )
    )


@pytest.fixture(scope="module")
def with_own_head(fine_tuned, data, tmp_path_factory):
    """The overrides for a checkpoint that has such a head."""

    @functools.cache
    def overrides(kind):
        model = tiny.save(runner.load(fine_tuned(kind).folder), tmp_path_factory.mktemp(kind))
        return f"model.id={model}", f"data.path={data[kind]}", *QUICK

    return overrides


def recount(kind, job, data):
    """The quality of the delivered model in its users' own library."""
    with (data[kind] / "validation.csv").open() as file:
        texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
    folder, exact = job.folder / "model", {"INFERENCE_PRECISION_HINT": "f32"}
    model = OVModelForSequenceClassification.from_pretrained(folder, ov_config=exact)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    logits = np.concatenate([model(**tokenizer(one, return_tensors="np")).logits for one in texts])
    if kind == "regression":
        return stats.spearmanr(logits[:, 0], list(map(float, labels))).statistic
    if kind == "binary":
        assert logits.shape[1] == 1
        return np.mean((logits[:, 0] > 0) == (np.array(labels) == "positive"))
    names = model.config.id2label.values()
    flags = [[name in cell.split(",") for name in names] for cell in labels]
    return f1_score(flags, logits > 0, average="micro")


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_head_is_trained_for_the_kind_of_label_in_the_data(fine_tuned, data, kind):
    job = fine_tuned(kind)
    assert job.result.quality_metric == {"name": KINDS[kind], "greater_is_better": True}
    assert job.metrics["quality"] == job.metrics[KINDS[kind]] > 0.9
    assert job.metrics["quality"] == pytest.approx(recount(kind, job, data))
    assert job.metrics["eval_samples"] == 100
    notes = "\n".join(job.report.all("note", "text"))
    assert ("unless model.task names another" in notes) == (kind != "binary")
    assert notes.count("rows for training") == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoints_own_head_is_kept(run_job, fine_tuned, with_own_head, kind):
    job = run_job("algorithm=none", *with_own_head(kind))
    assert "finetune/steps" not in job.metrics
    assert job.metrics["baseline_quality"] == fine_tuned(kind).metrics["quality"]


TRAINED = ("algorithm=jpqd", "algorithm.target_sparsity=0.4", "algorithm.spans_per_row=1")
UNTRAINED = ("algorithm=[refit_pruning,quantization]", "algorithm.max_drop=0.05")


# Each kind's distillation is tested below, and its ranking of units by the ruined models.
@pytest.mark.parametrize(
    ("kind", "recipe"),
    [("multi_label", UNTRAINED), ("regression", TRAINED), ("binary", UNTRAINED)],
    ids=list(KINDS),
)
def test_pruning_distillation_and_int8_keep_the_quality(run_job, with_own_head, data, kind, recipe):
    job = run_job(*recipe, *with_own_head(kind), "gate.max_quality_drop=0.1")
    metrics = job.metrics
    assert metrics["parameters"] < 0.85 * metrics["baseline_parameters"]
    assert metrics["num_int8"] > 0
    assert metrics["quality"] == pytest.approx(recount(kind, job, data), abs=1e-3)
    assert metrics["quality_drop"] == pytest.approx(
        metrics["baseline_quality"] - metrics["quality"]
    )
    assert metrics["quality_drop_low"] <= metrics["quality_drop"] <= metrics["quality_drop_high"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_ruined_model_fails_the_gate(run_job, with_own_head, kind):
    ruin = ("algorithm=refit_pruning", "algorithm.target_sparsity=0.99")
    with pytest.raises(GateError, match=r"Quality dropped by .* gate\.max_quality_drop is 0\.01"):
        run_job(*ruin, *with_own_head(kind), "gate.max_quality_drop=0.01")


@pytest.mark.parametrize("kind", KINDS)
def test_a_student_with_no_head_learns_from_texts_alone(
    run_job, with_own_head, encoder_folder, tmp_path, kind
):
    rows = {"multi_label": tiny.topics, "regression": tiny.ratings, "binary": tiny.reviews}[kind]
    texts = tiny.write_csv(tmp_path / "a.csv", [row[:1] for row in rows(500, 1)], ["text"])
    job = run_job(
        *("algorithm=distillation", f"algorithm.student={encoder_folder}", *with_own_head(kind)),
        *(f"data.path={texts}", "train.epochs=8", "train.freeze_embeddings=false"),
        *("algorithm.spans_per_row=0", *["model.task=text_classification"] * (kind == "binary")),
    )
    likeness = "concordance" if kind == "regression" else "agreement"
    assert job.result.quality_metric["name"] == likeness
    assert job.metrics["quality"] == job.metrics[likeness] > 0.85


def test_another_metric_can_be_the_quality_and_goes_into_a_reference(
    run_job, with_own_head, tmp_path
):
    file = tmp_path / "expected.yaml"
    job = run_job(
        *("algorithm=refit_pruning", *with_own_head("regression"), "evaluation.metric=rmse"),
        *(f"gate.reference={file}", "gate.write_reference=true"),
    )
    metrics = job.metrics
    assert job.result.quality_metric == {"name": "rmse", "greater_is_better": False}
    assert metrics["quality_drop"] == pytest.approx(metrics["rmse"] / metrics["baseline_rmse"] - 1)
    assert {"spearman", "rmse", "baseline_rmse"} <= set(yaml.safe_load(file.read_text())["metrics"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("evaluation.metric=spearmann", "Did you mean spearman"),
        ("gate.max_accuracy_drop=0.01", r"no accuracy to gate on.*gate\.max_quality_drop"),
        ("model.task=text_classification", "model.task=text_regression"),
    ],
)
def test_a_setting_for_another_task_is_refused(run_job, data, setting, message):
    with pytest.raises(UserError, match=message):
        run_job(f"data.path={data['regression']}", setting)


def test_a_new_regression_head_learns_scores_of_any_scale(run_job, shallow_encoder, tmp_path):
    splits = (
        [(text, 250_000 + 40_000 * y) for text, y in tiny.ratings(*n)] for n in ((320, 1), (100, 2))
    )
    folder = tiny.write_splits(tmp_path, *splits, ("text", "score"))
    metrics = run_job("algorithm=none", shallow_encoder, f"data.path={folder}", *QUICK).metrics
    assert metrics["rmse"] < 0.3 * 40_000 * 2**0.5  # of the scores' own deviation


def test_scores_on_another_scale_than_the_heads_get_a_warning(run_job, with_own_head, tmp_path):
    rows = [(text, 10 * score + 50) for text, score in tiny.ratings(200, 2)]
    file = tiny.write_csv(tmp_path / "a.csv", rows, ("text", "score"))
    job = run_job("algorithm=none", *with_own_head("regression"), f"data.path={file}")
    assert "score_scale_differs" in job.report.all("warning", "code")


@pytest.mark.parametrize(
    ("output", "labels", "label_map", "positive"),
    [
        ("LABEL_0", ("0", "1"), None, "1"),
        ("LABEL_0", ("yes", "no"), None, "yes"),
        ("LABEL_0", ("spam", "not spam"), None, "spam"),
        ("abusive", ("abusive", "clean"), None, "abusive"),
        ("LABEL_0", ("ham", "spam"), "{ham:0,spam:1}", "spam"),
        ("LABEL_0", ("ham", "spam"), None, None),
        ("LABEL_0", ("1", "2"), None, None),
    ],
)
def test_one_logit_stands_for_the_positive_class_or_the_job_asks(
    open_model, tmp_path, output, labels, label_map, positive
):
    model = tiny.save(tiny.classifier(labels=[output]), tmp_path / "model")
    rows = [
        (f"{text} {tiny.GOOD[n % 2]}", labels[n % 2])
        for n, (text, _) in enumerate(tiny.reviews(40, 0))
    ]
    job = [f"model.id={model}", f"data.path={tiny.write_csv(tmp_path / 'a.csv', rows)}"]
    if positive is None:
        with pytest.raises(UserError, match=r"unclear which.*data\.label_map"):
            open_model(*job)
        return
    opened = open_model(*job, *[f"data.label_map={label_map}"] * bool(label_map))
    assert not opened.needs_new_head
    last_word = tiny.VOCABULARY.index(tiny.GOOD[labels.index(positive)])
    for row in opened.eval_examples:
        assert row.label == (row.features["input_ids"][-2] == last_word)


def test_one_output_with_graded_labels_is_a_score(run_job, tmp_path):
    model = tiny.save(tiny.classifier(labels=["LABEL_0"]), tmp_path / "model")
    rows = [(text, round(score)) for text, score in tiny.ratings(100, 0)]
    file = tiny.write_csv(tmp_path / "a.csv", [(text, score + 3) for text, score in rows])
    job = run_job("dry_run=true", f"model.id={model}", f"data.path={file}")
    assert job.result.facts.task == "text_regression"


@pytest.mark.parametrize(
    ("kind", "task"),
    [
        ("multi_label", "multi_label_classification"),
        ("regression", "text_regression"),
        ("binary", "text_classification"),
    ],
)
def test_a_logged_model_answers_for_its_kind_of_head(served, with_own_head, tmp_path, kind, task):
    job, model = served(*with_own_head(kind))
    assert job.result.facts.task == task
    texts = {
        "multi_label": [
            "great wordaa lovely wordab great wordac lovely worda",
            "wordaa wordab a a",
        ],
        "regression": ["good great lovely superb a a a a a", "bad awful dull broken a a a a a"],
        "binary": ["wordaa good great wordab a a", "wordaa bad awful wordab a a"],
    }[kind]
    first, second = json.loads(json.dumps(model.predict(texts)))
    if kind == "multi_label":
        assert (sorted(first["labels"]), second["labels"]) == (["joy", "love"], [])
        assert min(first["scores"]) > 0.5
    elif kind == "regression":
        assert (first["score"], second["score"]) == pytest.approx((2, -2), abs=0.7)
    else:
        assert (first["label"], second["label"]) == ("positive", "negative")
