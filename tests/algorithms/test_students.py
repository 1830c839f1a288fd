"""A student in the baseline's place: which one, what it learns from, and when it is cut."""

import json

import pytest
import tiny
import tiny_search
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from runner.checkpoints import students
from runner.core.errors import UserError
from runner.plugins import Checkpoint, registry
from runner.records.sweep import Sweep
from runner.report import summary
from runner.sweep.search import finals
from runner.sweep.search.plan import plan_search
from runner.sweep.search.quiet_job import open_quietly

UNCASED = {"hidden_size": 768, "vocab_size": 30_522}
CASED = {"dim": 768, "vocab_size": 28_996}
XLM = {"hidden_size": 1024, "vocab_size": 250_002}


@pytest.mark.parametrize(
    ("task", "config", "expected"),
    [
        ("text_classification", CASED, students.ENGLISH),
        ("text_regression", XLM, students.MULTILINGUAL),
        ("multi_label_classification", UNCASED | {"hidden_size": 512}, None),
        ("reranking", UNCASED, students.RERANKER),
        ("reranking", XLM, "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"),
        ("token_classification", UNCASED, students.ENGLISH),
        ("question_answering", XLM, students.MULTILINGUAL),
        ("token_classification", CASED, None),  # its tokens would differ from the teacher's
        ("text_embedding", UNCASED, None),  # its vectors would not fit the index
        ("image_classification", UNCASED, students.VISION),
    ],
)
def test_the_student_suits_the_task_and_the_baseline(tmp_path, task, config, expected):
    with (tmp_path / "model.safetensors").open("wb") as weights:
        weights.truncate(300_000_000)
    baseline = Checkpoint("baseline", tmp_path, "", config, trust_remote_code=False)
    assert registry.load("task", task).default_student(baseline) == expected


@pytest.mark.parametrize(
    ("words", "card", "is_english"),
    [
        (students.ENGLISH_WORDS, "language: en", True),
        (("obwohl", "weil", "zwischen", "because"), "license: mit", False),
        (students.ENGLISH_WORDS, "language: [en, de]", False),
    ],
)
def test_a_model_of_another_language_gets_no_english_student(tmp_path, words, card, is_english):
    config = tiny.config(hidden_size=768, vocab_size=30_522)
    config.save_pretrained(tmp_path)
    tokens = [*tiny.VOCABULARY, *words]
    transformers.BertTokenizer(vocab={w: n for n, w in enumerate(tokens)}).save_pretrained(tmp_path)
    (tmp_path / "README.md").write_text(f"---\n{card}\n---\n")
    baseline = Checkpoint("baseline", tmp_path, "", config.to_dict(), trust_remote_code=False)
    tasks = ("text_classification", "reranking", "token_classification")
    found = [registry.load("task", task).default_student(baseline) for task in tasks]
    english = [students.ENGLISH, students.RERANKER, students.ENGLISH]
    assert found == (
        english
        if is_english
        else [students.MULTILINGUAL, students.RERANKERS[students.MULTILINGUAL], None]
    )


@pytest.fixture
def teach(run_job, tmp_path):
    data = tiny_search.write_beir(tmp_path / "data", *tiny_search.collection(40, 20))

    def run(baseline, student):
        models = (f"model.id={baseline}", "algorithm=distillation", f"algorithm.student={student}")
        gently = ("train.epochs=1", "train.learning_rate=1e-7", "algorithm.spans_per_row=0")
        return run_job(*models, f"data.path={data}", *gently, "runtime.precision=f32")

    return run


@pytest.mark.parametrize("activation", [None, torch.nn.Tanh()], ids=["default", "own"])
def test_a_rerankers_student_keeps_the_baselines_activation(teach, tmp_path, activation):
    baseline = tiny.save(tiny.classifier(labels=["LABEL_0"], layers=1), tmp_path / "baseline")
    if activation:
        CrossEncoder(str(baseline), activation_fn=activation).save(str(baseline))
    job = teach(baseline, tiny_search.save_reranker(tmp_path / "student"))  # the same weights
    pairs, options = [("good a", "bad a a"), ("a", "lovely")], dict(tiny_search.EXACT)
    ours = CrossEncoder(str(job.folder / "model"), backend="openvino", model_kwargs=options)
    assert ours.predict(pairs) == pytest.approx(
        CrossEncoder(str(baseline)).predict(pairs), abs=1e-2
    )


def test_an_embedders_student_keeps_the_baselines_similarity(run_job, teach, tmp_path):
    baseline = tiny_search.save_embedder(tmp_path / "baseline", after=[], similarity_fn_name="dot")
    job = teach(baseline, tiny_search.save_embedder(tmp_path / "student"))  # the same weights
    alone = (f"model.id={baseline}", f"data.path={tmp_path / 'data'}", "algorithm=none")
    assert job.metrics["baseline_quality"] == run_job(*alone).metrics["baseline_quality"]
    options = {"backend": "openvino", "model_kwargs": dict(tiny_search.EXACT)}
    models = (
        SentenceTransformer(str(job.folder / "model"), **options),
        SentenceTransformer(str(baseline)),
    )
    ours, theirs = (one.similarity(*one.encode(["good a", "bad"])).item() for one in models)
    assert ours == pytest.approx(theirs, rel=1e-2)


def searched_students(config):
    routes = plan_search(config)[0].routes
    return [route.settings[0].partition("student=")[2] for route in routes if route.student]


def test_a_baseline_that_is_small_already_gets_no_student(run_job, configure, family_job):
    with pytest.raises(UserError, match="No built-in student is much smaller than"):
        run_job("algorithm=student_int8")
    for family in ("bert", "vit"):
        assert searched_students(configure("model=custom", *family_job(family))) == []


@pytest.fixture
def small_student(tmp_path, monkeypatch):
    """Stands in for the built-in one, and has other token ids than the baseline."""
    torch.manual_seed(0)
    shape = {"dim": 16, "n_heads": 4, "hidden_dim": 32, "initializer_range": 0.1}
    network = transformers.DistilBertForMaskedLM(tiny.config("distilbert", 2, **shape))
    folder = tiny.save(network, tmp_path / "small")
    words = [*tiny.VOCABULARY[:5], *reversed(tiny.VOCABULARY[5:])]
    transformers.BertTokenizer(vocab={w: n for n, w in enumerate(words)}).save_pretrained(folder)
    monkeypatch.setattr(students, "for_text", lambda baseline: str(folder))
    return folder


def test_the_search_tries_a_student_unless_told_not_to(
    configure, family_job, small_student, monkeypatch
):
    job, built_in = family_job("bert"), str(small_student)
    assert searched_students(configure(*job)) == [built_in]
    monkeypatch.setitem(students.SHALLOW, built_in, "shallow")
    assert searched_students(configure(*job)) == ["shallow", built_in]
    assert searched_students(configure(*job, "search.student=false")) == []


def test_a_student_learns_before_it_is_cut_and_wins_with_its_own_tokens(
    run_job, configure, tiny_overrides, small_student, tmp_path
):
    data = tiny.write_splits(tmp_path / "data")
    tiny.write_csv(data / "test.csv", tiny.reviews(60, seed=3))
    shared = (f"data.path={data}", "gate.max_accuracy_drop=0.1", "search.objective=size")
    learning = ("train.learning_rate=1e-2", "train.epochs=8", "train.freeze_embeddings=false")
    learning += ("algorithm.target_speedup=null", "algorithm.target_sparsity=0.55")
    for name, own in enumerate((["algorithm=none"], ["algorithm=student_float", *learning])):
        job = run_job(*shared, *own)
        folder = job.folder.rename(tmp_path / str(name))
        (folder / "config.yaml").write_text(configure(*tiny_overrides, *shared).model_dump_json())
        job.result.model_copy(update={"folder": folder, "overrides": own}).save()

    sparsities = job.report.curve("sparsity")
    assert set(sparsities[: len(sparsities) // 8]) == {0}
    assert sparsities[-1] == pytest.approx(0.55, abs=0.05)
    assert json.loads((folder / "model/config.json").read_bytes())["model_type"] == "distilbert"
    assert "starts from another checkpoint, small," in summary.origin_notes(job.result)[0]

    finals.choose_winner(sweep := Sweep(jobs=list("01"), folder=tmp_path))
    assert sweep.winner == "1"
    assert sweep.finals["1"]["test_accuracy"] > 0.9
    assert "starts from another checkpoint" in " ".join(sweep.verdict)


@pytest.mark.parametrize("name", ["more.txt", "more.csv"])
def test_unlabelled_rows_are_added_but_never_a_scored_one(
    configure, tiny_overrides, tmp_path, name
):
    new, scored = ["good a good a good a good", "bad a bad a bad a bad"], tiny.reviews(80, seed=2)
    data = tiny.write_splits(tmp_path / "data")
    tiny.write_csv(data / "validation.csv", scored)
    lines = [*new, "", new[0].upper(), scored[0][0]]
    (tmp_path / name).write_text("\n".join(["comment"] * name.endswith("csv") + lines))
    own = (f"data.path={data}", "data.text_column=text", f"data.unlabelled={tmp_path / name}")
    opened = open_quietly(configure(*tiny_overrides, *own), tmp_path).model
    tokenizer, rows = opened.predictor.tokenizer, opened.transfer_examples(0)
    assert [row.features["input_ids"] for row in rows] == tokenizer(new)["input_ids"]
    assert not any(row.is_labelled for row in rows)


def test_an_unlabelled_file_is_refused_where_it_would_be_ignored(run_job, family_job, tmp_path):
    with pytest.raises(UserError, match=r"data\.unlabelled .* does not exist"):
        run_job(f"data.unlabelled={tmp_path / 'absent.txt'}")
    with pytest.raises(UserError, match="add the rows to the training split"):
        run_job(*family_job("vit"), f"data.unlabelled={tmp_path}")


def test_an_image_classifier_gets_a_student_of_another_family(
    run_job, configure, family_job, tmp_path, monkeypatch
):
    student = tiny.save(transformers.Dinov2Model(tiny.config("dinov2")), tmp_path)
    monkeypatch.setattr(students, "for_images", lambda baseline: str(student))
    assert searched_students(configure("model=custom", *family_job("resnet"))) == [str(student)]
    job = run_job(*family_job("vit"), "algorithm=image_student_float", "benchmark.enabled=false")
    assert json.loads((job.folder / "model/config.json").read_bytes())["model_type"] == "dinov2"
    assert job.report.curve("distillation_loss")
