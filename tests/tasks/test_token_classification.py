"""Taggers, checked against optimum-intel and seqeval."""

import random

import numpy as np
import pytest
import tiny_tokens
import transformers
from optimum.intel import OVModelForTokenClassification
from running import network_logits, scores
from seqeval import metrics as seqeval
from tiny_search import write_lines
from tiny_tokens import EXACT, TAGS, in_scheme, sentences, write_conll

import runner
from runner import UserError

VALIDATION = sentences(80, 2)
QUICK = ("runtime.precision=f32", "benchmark.enabled=false")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tags")
    write_conll(folder / "train.conll", sentences(200, 1))
    return write_conll(folder / "validation.conll", VALIDATION).parent


@pytest.fixture(scope="module")
def fine_tuned(run_job, data, tmp_path_factory):
    encoder = tiny_tokens.save(transformers.AutoModelForMaskedLM, tmp_path_factory.mktemp("bare"))
    opened = "model.task=token_classification"
    return run_job(f"model.id={encoder}", f"data.path={data}", opened, "algorithm=none", *QUICK)


@pytest.fixture(scope="module")
def tagger(fine_tuned, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    return f"model.id={tiny_tokens.save_network(runner.load(fine_tuned.folder), folder)}"


@pytest.fixture
def score(open_model, tmp_path):
    """Scores a checkpoint in torch on the files in `tmp_path`."""

    def score_(model, *overrides):
        opened = open_model(model, f"data.path={tmp_path}", *overrides)
        return scores(opened, *[network_logits(opened)] * 2)

    return score_


def recount(model, tokenizer, rows):
    """Returns the true tags, and the model's for each word's first token."""
    found = []
    for sentence in rows:
        words = [word for word, _ in sentence]
        inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        best = model(**inputs).logits[0].argmax(-1).tolist()
        firsts = (inputs.word_to_tokens(number).start for number in range(len(words)))
        found.append([model.config.id2label[best[token]] for token in firsts])
    return [[tag for _, tag in sentence] for sentence in rows], found


def recount_delivered(job):
    model = OVModelForTokenClassification.from_pretrained(job.folder / "model", ov_config=EXACT)
    return recount(
        model, transformers.AutoTokenizer.from_pretrained(job.folder / "model"), VALIDATION
    )


def test_a_new_head_learns_the_tags(fine_tuned):
    assert fine_tuned.metrics["quality"] == fine_tuned.metrics["f1"] > 0.95
    assert fine_tuned.metrics["f1"] == pytest.approx(
        seqeval.f1_score(*recount_delivered(fine_tuned))
    )
    assert fine_tuned.metrics["eval_samples"] == len(VALIDATION)


@pytest.mark.parametrize("scheme", ["IOB1", "IOB2", "BIOES"])
def test_the_figures_on_noisy_sentences_are_seqevals_in_any_scheme(score, tagger, tmp_path, scheme):
    generator, rows = random.Random(0), []
    for sentence in VALIDATION:
        words, tags = zip(*sentence, strict=True)
        words = [generator.choice(words) if generator.random() < 0.3 else one for one in words]
        rows.append(list(zip(words, in_scheme(tags, scheme), strict=True)))
    write_conll(tmp_path / "test.conll", rows)
    found, folder = score(tagger), tagger.removeprefix("model.id=")
    model = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    tags = recount(model, transformers.AutoTokenizer.from_pretrained(folder), rows)
    expected = seqeval.classification_report(*tags, output_dict=True, zero_division=0)
    assert 0.2 < found["f1"] < 0.8
    for ours, theirs in (("f1", "f1-score"), ("precision", "precision"), ("recall", "recall")):
        assert found[ours] == pytest.approx(expected["micro avg"][theirs])
    for kind in ("GOOD", "BAD"):
        assert found[f"f1/{kind}"] == pytest.approx(expected[kind]["f1-score"])
        assert found[f"entities/{kind}"] == expected[kind]["support"]


def test_entities_past_the_length_limit_are_found_and_counted(score, tagger, tmp_path):
    rows = sentences(5, 3, parts=(60, 80))
    write_conll(tmp_path / "test.conll", rows)
    found, tags = score(tagger, "data.max_length=16"), [t for one in rows for _, t in one]
    assert found["entities/GOOD"] == tags.count("B-GOOD")
    assert found["recall"] > 0.95
    assert found["eval_samples"] == 5


def test_numbers_are_the_heads_tags_unless_they_are_mapped(score, tagger, tmp_path):
    def write(names):
        rows = [
            {"tokens": [word for word, _ in one], "ner_tags": [names.index(t) for _, t in one]}
            for one in VALIDATION
        ]
        write_lines(tmp_path / "test.jsonl", rows)

    write(TAGS)
    expected = score(tagger)["f1"]
    write(TAGS[::-1])
    mapping = ",".join(f"{number}:{tag}" for number, tag in enumerate(TAGS[::-1]))
    assert score(tagger, f"data.label_map={{{mapping}}}")["f1"] == expected > 0.95


def test_the_entity_types_in_the_data_are_printed(open_model, recorder, tagger, data):
    open_model(tagger, f"data.path={data}")
    types = ", ".join(sorted({tag[2:] for tag in TAGS} - {""}))
    assert f"Entity types in the data: {types}." in recorder.all("note", "text")


def test_a_tag_that_the_model_lacks_is_refused_with_its_line(score, tagger, tmp_path):
    write_conll(tmp_path / "test.conll", [[("a", "O"), ("good", "B-FINE")], *VALIDATION])
    with pytest.raises(UserError, match=r"test\.conll, line 2 has the tag 'B-FINE'"):
        score(tagger)
    assert score(tagger, "data.label_map={FINE:GOOD}")["f1"] > 0.95


def test_joint_compression_keeps_the_quality(run_job, tagger, data):
    job = run_job(
        *(tagger, f"data.path={data}", "algorithm=jpqd", "algorithm.target_sparsity=0.4", *QUICK),
        *("algorithm.spans_per_row=1", "gate.max_quality_drop=0.1"),
    )
    metrics = job.metrics
    assert "finetune/steps" not in metrics
    assert metrics["parameters"] < 0.85 * metrics["baseline_parameters"]
    assert metrics["f1"] == pytest.approx(seqeval.f1_score(*recount_delivered(job)), abs=1e-3)
    assert metrics["quality_drop_low"] <= metrics["quality_drop"] <= metrics["quality_drop_high"]


def test_plain_text_is_judged_by_the_baseline(run_job, tagger, tmp_path):
    texts = (" ".join(word for word, _ in one) for one in sentences(200, 4))
    (tmp_path / "a.txt").write_text("\n".join(texts))
    job = run_job(
        *(tagger, f"data.path={tmp_path / 'a.txt'}", "algorithm=[refit_pruning,distillation]"),
        *("algorithm.spans_per_row=0", *QUICK),
    )
    assert "f1" not in job.metrics
    assert job.metrics["quality"] == job.metrics["agreement"] > 0.9


@pytest.mark.parametrize(("setting", "weight"), [("null", 2), ("0", 0)])
def test_labels_weigh_more_in_a_taggers_distillation(run_job, tagger, data, setting, weight):
    curve = run_job(
        *(tagger, f"data.path={data}", "algorithm=distillation", "algorithm.hidden_weight=0"),
        *(
            f"algorithm.task_weight={setting}",
            "algorithm.spans_per_row=0",
            "train.epochs=1",
            *QUICK,
        ),
    ).report.curve
    parts = zip(curve("task_loss"), curve("distillation_loss"), strict=True)
    expected = [weight * labels + 0.9 * teacher for labels, teacher in parts]
    assert curve("loss") == pytest.approx(expected, rel=1e-4, abs=1e-7)
    assert min(curve("task_loss")) > 0


def test_an_interval_resamples_sentences(open_model, tagger, tmp_path):
    """One long sentence of two is lost, so a resample loses all or nothing."""
    write_conll(tmp_path / "test.conll", sentences(2, 3, parts=(12, 12)))
    opened = open_model(tagger, f"data.path={tmp_path}")
    before = network_logits(opened, 1)
    after = np.stack([before[0], np.zeros_like(before[1])])
    found = scores(opened, after, before)
    # Two sentences show so little that the interval is widened below the bootstrap's 0.
    assert found["quality_drop_low"] == pytest.approx(found["quality_drop"] - 1.96 / 4, abs=1e-4)
    assert found["quality_drop_high"] > 0.7


def test_a_logged_model_gives_entities(served, tagger, data):
    _, model = served(tagger, f"data.path={data}")
    assert model.predict(["a a a goods superb a"]) == [
        {"entities": [{"type": "GOOD", "text": "goods superb", "start": 6, "end": 18}]}
    ]
