"""Zero-shot jobs on tiny models."""

import csv
import re
import shlex

import mlflow
import numpy as np
import pytest
import tiny
import tiny_nli
import transformers
from kinds import EXACT
from optimum.intel import OVModelForSequenceClassification
from servers import on_a_thread, open_served
from sklearn.metrics import accuracy_score
from tiny_nli import CLASSES, HYPOTHESIS

from runner import Predictor, UserError, evaluate
from runner.core.spreadsheet import write_csv
from runner.records.sweep import Sweep
from runner.report.advice import next_step
from runner.sweep.search.plan import plan_search
from runner.tasks.zero_shot_classification.comparison import drop_on_more_rows
from runner.tracking.served_model import save_served_model

VALIDATION = tiny.reviews(100, seed=2)
TEXTS, LABELS = map(list, zip(*VALIDATION, strict=True))


@pytest.fixture(scope="module")
def nli(tmp_path_factory):
    return f"model.id={tiny_nli.save_trained(tmp_path_factory.mktemp('nli'))}", CLASSES, HYPOTHESIS


@pytest.fixture(scope="module")
def distilling(nli, encoder_folder):
    student = ("algorithm=distillation", f"algorithm.student={encoder_folder}")
    training = ("train.epochs=8", "train.freeze_embeddings=false", "train.learning_rate=6e-3")
    return (*nli, *student, *training)


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    train, validation = ([row[:1] for row in rows] for rows in (tiny.reviews(320, 1), VALIDATION))
    folder = tiny.write_splits(tmp_path_factory.mktemp("texts"), train, validation, ["body"])
    return f"data.path={folder}", "data.text_column=body"


@pytest.fixture(scope="module")
def hurried(run_job, distilling):
    """A student whose baseline has the time for only its fewest rows."""
    return run_job(*distilling, "zero_shot.baseline_minutes=1e-9", "benchmark.enabled=true")


def predictions(job, texts=TEXTS):
    return [answer["prediction"] for answer in Predictor.load(job.folder / "model").predict(texts)]


@pytest.mark.parametrize("family", ["bert", "bart"])
def test_the_baseline_gives_what_the_pipeline_gives(run_job, tmp_path, monkeypatch, capsys, family):
    folder, names = tiny_nli.save_random(family, tmp_path / "nli"), ["good", "bad dull", "wordab"]
    texts = [*TEXTS[:22], "good [SEP] bad", "awful " * 200, "{}"]
    data = tiny.write_csv(tmp_path / "validation.csv", [[text] for text in texts], ["text"]).parent
    job = run_job(
        *(f"model.id={folder}", f"data.path={data}", f"data.classes=[{','.join(names)}]"),
        *("algorithm=none", EXACT, "data.max_length=64", "benchmark.enabled=true"),
    )
    classify = transformers.pipeline("zero-shot-classification", str(folder))
    classify.tokenizer.model_max_length = 64
    answers = Predictor.load(job.folder / "model").predict(texts)
    for answer, expected in zip(answers, classify(texts, names), strict=True):
        assert answer["prediction"] == expected["labels"][0]
        assert answer["score"] == pytest.approx(expected["scores"][0], abs=1e-5)
    assert len({answer["score"] for answer in answers}) > 20

    (code,) = re.findall(r"```python\n(.*?)```", (job.folder / "model/README.md").read_text(), re.S)
    monkeypatch.chdir(job.folder / "model")
    capsys.readouterr()
    exec(code, {})
    assert capsys.readouterr().out.rpartition(" ")[0] == predictions(job, ["A good film."])[0]


def test_the_student_learns_from_the_teacher_what_the_names_do_not_say(hurried):
    assert hurried.metrics["baseline_accuracy"] >= 0.9
    assert hurried.metrics["accuracy"] >= 0.85
    assert hurried.metrics["teacher_pairs"] == 2 * hurried.metrics["teacher_rows"] > 0


def test_the_student_starts_from_a_head_that_fits_its_targets(run_job, distilling):
    job = run_job(*distilling, "train.learning_rate=1e-9", "train.max_steps=1", may_fail=True)
    assert job.metrics["accuracy"] > 0.65


def test_the_student_is_scored_on_all_rows_and_the_baseline_on_some(hurried):
    metrics = hurried.metrics
    assert (metrics["eval_samples"], metrics["baseline_eval_samples"]) == (100, 20)
    assert metrics["quality"] == metrics["accuracy"] == accuracy_score(LABELS, predictions(hurried))
    assert metrics["quality_drop"] == pytest.approx(
        metrics["baseline_quality"] - metrics["quality"]
    )
    assert "time for 20 of the 100" in hurried.result.facts.findings[0]
    assert metrics["baseline_timed_rows"] > 0
    assert not (hurried.folder / "rows_to_label.csv").exists()


def test_the_student_is_an_ordinary_classifier(hurried, distilling, configure, tmp_path):
    folder, expected = hurried.folder / "model", predictions(hurried, TEXTS[:2])
    model = OVModelForSequenceClassification.from_pretrained(folder)
    classify = transformers.pipeline("text-classification", model=model, tokenizer=str(folder))
    assert [answer["label"] for answer in classify(TEXTS[:2])] == expected
    with on_a_thread(open_served(folder)) as client:
        assert client.post("/predict", json={"inputs": TEXTS[0]}).json()[0]["label"] == expected[0]
    values = configure(*distilling).model_dump(mode="json")
    save_served_model(hurried.result, values, tmp_path / "logged")
    logged = mlflow.pyfunc.load_model(str(tmp_path / "logged"))
    assert [answer["label"] for answer in logged.predict(TEXTS[:2])] == expected


def test_training_labels_count_only_if_asked_for(run_job, distilling, hurried, tmp_path):
    opposite = {"negative": "positive", "positive": "negative"}
    flipped = [(text, opposite[label]) for text, label in tiny.reviews(320, seed=1)]
    data = f"data.path={tiny.write_splits(tmp_path, flipped)}"
    assert "train" in run_job(*distilling, data, last_stage="train").report.reused
    asked = run_job(*distilling, data, "zero_shot.use_labels=true", may_fail=True)
    assert asked.metrics["accuracy"] < 0.2
    assert asked.metrics["teacher_rows"] == 0


def test_without_labels_the_job_leaves_rows_to_label(
    run_job, distilling, unlabelled, command, configure
):
    job = run_job(*distilling, *unlabelled)
    (finding, *_), file = job.result.facts.findings, job.folder / "rows_to_label.csv"
    assert "Agreement with a zero-shot teacher is not accuracy" in finding
    assert "accuracy" not in job.metrics
    job.result.metrics["quality_drop"] = 0.3
    assert next_step(job.result, configure(*distilling)) is None

    with file.open(encoding="utf-8-sig", newline="") as stream:
        header, *rows = csv.reader(stream)
    texts, truth = [text for text, label in rows if not label], dict(VALIDATION)
    assert set(predictions(job, texts)) == set(tiny.CLASSES)
    write_csv(file, [header, *((text, truth[text]) for text in texts)])
    arguments = shlex.split(finding.partition("runner.evaluate ")[2])
    arguments = [one.replace("JOB_FOLDER", str(job.folder)) for one in arguments]
    status, printed = command(*arguments, "benchmark.enabled=false", main=evaluate.main)
    expected = accuracy_score([truth[text] for text in texts], predictions(job, texts))
    assert (status, f"{expected:.2%}" in printed) == (0, True)
    both = (distilling[0].removeprefix("model.id="), *arguments, CLASSES, HYPOTHESIS)
    both += (
        "model.task=zero_shot_classification",
        "benchmark.seconds=0",
        "benchmark.serving=false",
    )
    status, printed = command(*both, main=evaluate.main)
    assert (status, f"{expected:.2%}" in printed, "100.00%" in printed) == (0, True, True), printed


def test_a_cascade_keeps_to_the_students_answers(run_job, distilling):
    cascade = ("algorithm=[distillation,cascade]", "algorithm.lookup_steps=200")
    others = [one for one in distilling if not one.startswith("algorithm=")]
    job = run_job(*cascade, *others, "algorithm.max_drop=0.1", "zero_shot.baseline_minutes=1e-9")
    assert job.metrics["early_share"] > 0.5
    assert job.metrics["accuracy"] == accuracy_score(LABELS, predictions(job)) > 0.8
    assert "of the second stage's answers" in (job.folder / "model/README.md").read_text()


def test_a_search_plans_a_student_and_has_a_gate_only_with_labels(configure, nli, unlabelled):
    plan, gate = plan_search(configure("model=custom", *nli, *unlabelled))
    assert (plan.presets, plan.has_tuning_rows, gate) == (["student_int8"], False, [])
    assert plan_search(configure("model=custom", *nli))[1] == ["gate.max_quality_drop=0.03"]


@pytest.mark.slow
def test_a_search_delivers_the_student(command, nli, unlabelled, tmp_path):
    """It downloads the default student."""
    status, printed = command(
        "-m", "experiment=fastest", *nli, *unlabelled, "train.epochs=4", "hydra.sweep.dir=search"
    )
    assert status == 0, printed
    assert Sweep.load(tmp_path / "search").results()[1].facts.saved_task == "text_classification"


def test_a_dry_run_gives_the_cost(run_job, distilling):
    job = run_job(*distilling, "dry_run=true")
    assert job.metrics["estimated_minutes"] > 0
    assert "It is scored on 100 of the 100" in " ".join(job.report.all("note", "text"))


def test_an_nli_model_with_single_texts_is_told_of_the_task(run_job, nli, unlabelled):
    with pytest.raises(UserError, match=r"model\.task=zero_shot_classification"):
        run_job(nli[0], *unlabelled, "algorithm=none")
    assert "zero_shot_classification" in run_job(nli[0], last_stage="data").report.warnings


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.id={classifier}", "no output named entailment"),
        ("data.hypothesis=about", "needs one {}"),
        ("data.label_map={{negative:sad,positive:positive}}", "not one of data.classes"),
        ("data.max_length=8", "Shorten the classes' descriptions"),
        ("algorithm=refit_int8", "Say algorithm=student_int8"),
        ("finetune.enabled=true", "does not apply"),
        ("model.task=text_regression", "are for an NLI model"),
    ],
)
def test_a_mistake_is_refused_before_any_work(run_job, nli, classifier_folder, override, message):
    with pytest.raises(UserError, match=re.escape(message)):
        run_job(*nli, override.format(classifier=classifier_folder), last_stage="data")


def test_the_interval_of_a_drop_on_unequal_rows_covers_the_true_drop():
    generator, covered = np.random.default_rng(0), []
    for _ in range(1000):
        ease = generator.random(600)
        is_right = ease < 0.75
        was_right = np.where(generator.random(600) < 0.5, ease, generator.random(600)) < 0.55
        _, low, high = drop_on_more_rows(was_right[:80], is_right)
        covered.append(low <= 0.55 - 0.75 <= high)
    assert 0.94 <= np.mean(covered) <= 0.985
