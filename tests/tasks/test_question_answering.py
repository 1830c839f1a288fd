"""Readers, checked against optimum-intel and SQuAD's script."""

import numpy as np
import pytest
import tiny_tokens
import transformers
from optimum.intel import OVModelForQuestionAnswering
from running import network_logits, scores
from tiny_tokens import EXACT, articles, flat, write_squad
from transformers.data.metrics import squad_metrics

import runner

VALIDATION = articles(15, 2, unanswerable=0.25)
QUICK = ("runtime.precision=f32", "benchmark.enabled=false")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("squad")
    write_squad(folder / "train-v2.0.json", articles(80, 1, unanswerable=0.25))
    return write_squad(folder / "dev-v2.0.json", VALIDATION).parent


@pytest.fixture(scope="module")
def fine_tuned(run_job, data, tmp_path_factory):
    encoder = tiny_tokens.save(transformers.AutoModelForMaskedLM, tmp_path_factory.mktemp("bare"))
    opened = "model.task=question_answering"
    return run_job(f"model.id={encoder}", f"data.path={data}", opened, "algorithm=none", *QUICK)


@pytest.fixture(scope="module")
def reader(fine_tuned, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    return f"model.id={tiny_tokens.save_network(runner.load(fine_tuned.folder), folder)}"


def recount(model, folder, nested, *, may_abstain=True):
    """Returns exact match and F1, from a search of every span."""
    tokenizer, scores = transformers.AutoTokenizer.from_pretrained(folder), []
    for row in flat(nested):
        inputs = tokenizer(row["question"], row["context"], return_tensors="pt")
        found = model(**inputs)
        starts, ends = found.start_logits[0].tolist(), found.end_logits[0].tolist()
        tokens = [place for place, part in enumerate(inputs.sequence_ids()) if part == 1]
        best, first, last = max(
            (starts[a] + ends[b], a, b) for a in tokens for b in tokens if 0 <= b - a < 30
        )
        text = row["context"][inputs.token_to_chars(first).start : inputs.token_to_chars(last).end]
        text = "" if may_abstain and starts[0] + ends[0] > best else text
        (true,) = row["answers"]["text"] or [""]
        scores.append(
            [squad_metrics.compute_exact(true, text), squad_metrics.compute_f1(true, text)]
        )
    return np.mean(scores, 0).tolist()


def recount_delivered(job):
    model = OVModelForQuestionAnswering.from_pretrained(job.folder / "model", ov_config=EXACT)
    return recount(model, job.folder / "model", VALIDATION)


def test_a_new_head_learns_to_answer_and_to_abstain(fine_tuned):
    metrics = fine_tuned.metrics
    assert metrics["quality"] == metrics["f1"] > 0.9
    assert [metrics["exact_match"], metrics["f1"]] == pytest.approx(recount_delivered(fine_tuned))
    assert metrics["eval_samples"] == 60


@pytest.mark.parametrize("unanswerable", [0, 0.3])
def test_a_poor_readers_figures_are_a_recount(open_model, tmp_path, unanswerable):
    auto_class, folder = transformers.AutoModelForQuestionAnswering, tmp_path / "model"
    tiny_tokens.save(auto_class, folder, "distilbert", initializer_range=0.3)
    nested = articles(15, 2, unanswerable=unanswerable)
    data = write_squad(tmp_path / "data/dev.json", nested).parent
    opened = open_model(f"model.id={folder}", f"data.path={data}")
    found = scores(opened, *[network_logits(opened)] * 2)
    model = auto_class.from_pretrained(folder)
    expected = recount(model, folder, nested, may_abstain=bool(unanswerable))
    assert [found["exact_match"], found["f1"]] == pytest.approx(expected)
    assert 0 < found["f1"] < 0.7


def test_an_answer_past_the_length_limit_is_found(open_model, reader, tmp_path):
    write_squad(tmp_path / "dev.json", articles(5, 3, length=(300, 400)))
    opened = open_model(reader, f"data.path={tmp_path}", "data.max_length=20")
    found = scores(opened, *[network_logits(opened)] * 2)
    assert max(row.length for row in opened.eval_examples) == 20
    assert found["eval_samples"] == 20
    assert found["exact_match"] > 0.8


def test_an_interval_resamples_articles(open_model, reader, tmp_path):
    """One article of two is lost, so a resample loses all or nothing."""
    write_squad(tmp_path / "dev.json", articles(2, 3))
    opened = open_model(reader, f"data.path={tmp_path}")
    before = network_logits(opened)
    after = np.concatenate([before[:4], np.zeros_like(before[4:])])
    found = scores(opened, after, before)
    assert (found["quality_drop_low"], found["quality_drop_high"]) == (0, 1)


def test_pruning_distillation_and_int8_keep_the_quality(run_job, reader, data):
    job = run_job(
        *(reader, f"data.path={data}", "algorithm=[refit_pruning,distillation,quantization]"),
        *(
            "algorithm.spans_per_row=1",
            "algorithm.max_drop=0.05",
            "gate.max_quality_drop=0.1",
            *QUICK,
        ),
    )
    metrics = job.metrics
    assert "finetune/steps" not in metrics
    assert job.report.curve("eval/window_f1")
    assert not job.report.curve("eval/f1")  # that name is for SQuAD's F1 alone
    assert metrics["parameters"] < 0.85 * metrics["baseline_parameters"]
    assert metrics["num_int8"] > 0
    assert [metrics["exact_match"], metrics["f1"]] == pytest.approx(recount_delivered(job))


def test_passages_alone_are_judged_by_the_baseline(run_job, reader, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(row["context"] for row in flat(articles(30, 4))))
    job = run_job(reader, f"data.path={tmp_path / 'a.txt'}", "algorithm=refit_pruning", *QUICK)
    assert "f1" not in job.metrics
    assert job.metrics["quality"] == job.metrics["agreement"] > 0.8


def test_a_logged_model_answers_or_abstains(served, reader, data):
    _, model = served(reader, f"data.path={data}")
    rows = [["bad?", "wordaa wordab a good wordacs superb a wordba a"], ["bad?", "a wordab " * 4]]
    assert model.predict(rows) == [
        {"answer": "good wordacs superb", "start": 16, "end": 35},
        {"answer": "", "start": 0, "end": 0},
    ]
