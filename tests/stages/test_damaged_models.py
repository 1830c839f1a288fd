"""A model whose quality looks unchanged, but which is not safe to ship, fails its gate.

Each is a good model whose output was edited in its IR.
"""

import functools
import shutil

import numpy as np
import openvino as ov
import pytest
import tiny
import tiny_search
import tiny_tokens
import torch
import transformers
from openvino import opset13 as ops
from running import runtime_logits

from runner import Result
from runner.core.errors import GateError
from runner.core.events import NOT_TO_SHIP
from runner.measure import damage
from runner.plugins import ClassCounts, Scores
from runner.report.rows import can_ship
from runner.runtime.openvino import EXACT, Runtime, read_ir, save_ir

QUICK = ("algorithm=none", "runtime.precision=f32")
GATE, LAX_GATE = "gate.max_quality_drop=0.02", "gate.max_quality_drop=0.9"
CORPUS, ASKED, JUDGED = tiny_search.collection(60, 30)
TEXTS = tiny_search.texts_of(CORPUS)


def write_job(kind, folder):
    """Returns the overrides for a kind's checkpoint, if it is not fine-tuned, and for its data."""
    model, data = folder / "checkpoint", folder / "data"
    match kind:
        case "classifier":
            return [], tiny.write_splits(data)
        case "topics":
            return [], tiny.write_topics(data)
        case "ratings":
            return ["model.task=text_regression"], tiny.write_ratings(data)
        case "tagger":
            tags = dict(enumerate(tiny_tokens.TAGS))
            tiny_tokens.save(transformers.AutoModelForTokenClassification, model, id2label=tags)
            tiny_tokens.write_conll(data / "validation.conll", tiny_tokens.sentences(40, 2))
        case "reader":
            tiny_tokens.save(transformers.AutoModelForQuestionAnswering, model)
            tiny_tokens.write_squad(data / "validation.json", tiny_tokens.articles(12, 2))
        case "reranker":
            tiny_search.save_reranker(model)
            tiny_search.write_beir(data, CORPUS, ASKED, None)
        case "embedder":
            model = tiny_search.save_embedder(model)
            tiny_search.write_beir(data, CORPUS, ASKED, None)
    return [f"model.id={model}"], data


@pytest.fixture(scope="module")
def good(run_job, shallow_encoder, tmp_path_factory):
    @functools.cache
    def deliver(kind):
        own, data = write_job(kind, tmp_path_factory.mktemp(kind))
        return run_job(
            shallow_encoder, *own, f"data.path={data}", *QUICK, last_stage="export"
        ).folder / "model", data

    return deliver


def edited(model, folder, scale=1.0, shift=0.0):
    ir = read_ir(shutil.copytree(model, folder))
    for result in ir.get_results():
        output = result.input_value(0)
        names = output.get_names()
        output.get_tensor().set_names(set())
        changed = ops.add(ops.multiply(output, np.float32(scale)), np.float32(shift)).output(0)
        changed.get_tensor().set_names(names)
        result.input(0).replace_source_output(changed)
    save_ir(ov.Model(ir.get_results(), ir.get_parameters()), folder)
    return folder


@pytest.fixture
def compare(run_job):
    def run(baseline, model, data, *overrides):
        models = (f"evaluation.reference={baseline}", f"model.id={model}", f"data.path={data}")
        return run_job(*models, *QUICK, *overrides)

    return run


@pytest.mark.parametrize(
    ("kind", "scale", "shift"),
    [
        ("ratings", 100, 1000),
        ("ratings", 1, 3),
        ("classifier", 0.001, 0),
        ("classifier", 50, 0),
        ("topics", 0.001, 0),
        ("tagger", 0.001, 0),
        ("reader", 0.001, 0),
        ("reranker", 0.01, -20),
        ("reranker", 1, -20),
    ],
)
def test_scores_on_another_scale_fail(good, compare, tmp_path, kind, scale, shift):
    model, data = good(kind)
    with pytest.raises(GateError, match="thresholds and units that suit the baseline"):
        compare(model, edited(model, tmp_path / "bad", scale, shift), data, LAX_GATE)


@pytest.mark.parametrize("kind", ["ratings", "classifier", "topics", "reranker", "embedder"])
def test_a_slight_change_of_scale_passes(good, compare, tmp_path, kind):
    model, data = good(kind)
    job = compare(model, edited(model, tmp_path / "near", 1.02), data, GATE)
    assert NOT_TO_SHIP.isdisjoint(job.result.warning_codes)


def test_a_shift_that_the_softmax_ignores_passes(good, compare, tmp_path):
    model, data = good("classifier")
    assert compare(model, edited(model, tmp_path / "same", 1, 30), data, GATE).result.warnings == []


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_lost_rare_class_fails(good, compare, tmp_path, has_labels):
    model, _ = good("classifier")
    rows = tiny.reviews(3960, seed=7)
    rows = rows[::2] + rows[1:40:2]  # 20 of 2,000 are positive
    tokenizer, runtime = (
        transformers.AutoTokenizer.from_pretrained(model),
        Runtime(read_ir(model), EXACT),
    )
    inputs = tokenizer([text for text, _ in rows], padding=True, return_tensors="np")
    margins = np.sort(np.diff(runtime_logits(runtime, dict(inputs)))[:, 0])
    bad = edited(model, tmp_path / "bad", shift=[0, -margins[-2:].mean()])
    width = 1 + has_labels
    data = tmp_path / "data/validation.csv"
    tiny.write_csv(data, [row[:width] for row in rows], ("text", "label")[:width])
    with pytest.raises(GateError, match=r"in 1 class.*: positive") as raised:
        compare(model, bad, data.parent, GATE)
    assert "dropped by" not in str(raised.value)


def test_a_label_that_is_never_given_fails(good, compare, tmp_path):
    model, data = good("topics")
    bad = edited(model, tmp_path / "bad", scale=[1, 0, 1], shift=[0, -3, 0])
    with pytest.raises(GateError, match=r"in 1 class.*: joy"):
        compare(model, bad, data, LAX_GATE)


def test_one_vector_for_every_text_is_useless_even_if_the_baselines_lie_close(
    good, compare, tmp_path
):
    model, data = good("embedder")
    close = edited(model, tmp_path / "close", shift=np.linspace(2, 4, tiny.WIDTH))
    one = edited(model, tmp_path / "one", 1e-3, np.linspace(2, 4, tiny.WIDTH))
    with pytest.raises(GateError, match="nearly one vector for every text"):
        compare(close, one, data)


def test_a_negated_embedder_fails_on_scored_pairs(good, compare, tmp_path):
    model, _ = good("embedder")
    pairs = enumerate(zip(TEXTS, TEXTS[::-1], strict=True))
    rows = [(a, f"{a[: n % 40]} {b}", n % 40 / 8) for n, (a, b) in pairs]
    tiny.write_csv(tmp_path / "data/validation.csv", rows, ("sentence1", "sentence2", "score"))
    with pytest.raises(GateError, match="the old index is lost"):
        compare(model, edited(model, tmp_path / "bad", -1), tmp_path / "data", GATE)


def test_a_reversed_reranker_has_no_overlap_on_few_candidates(good, compare, tmp_path):
    model, data = good("reranker")
    bad = edited(model, tmp_path / "bad", -1)
    with pytest.raises(GateError, match=r"is 0\.000.*gate\.min_top10_overlap is 0\.95"):
        compare(model, bad, data, "data.candidates=8", "gate.min_top10_overlap=0.95")


@pytest.mark.parametrize("code", sorted(NOT_TO_SHIP))
def test_a_damaged_model_cannot_win_a_search(tmp_path, code):
    assert can_ship(Result(status="finished", folder=tmp_path))
    assert not can_ship(
        Result(status="finished", warnings=["."], warning_codes=[code], folder=tmp_path)
    )


def test_losses_that_chance_explains_seldom_fail_many_small_classes():
    generator, failures = np.random.default_rng(0), 0
    for _ in range(60):
        labels = np.repeat(np.arange(77), generator.integers(2, 12, 77))
        wrong = generator.integers(77, size=(2, len(labels)))
        found, baseline = np.where(generator.random(wrong.shape) < 0.8, labels, wrong)
        counts = {str(n): ClassCounts.of(labels == n, found == n, baseline == n) for n in range(77)}
        failures += bool(damage.ruined_classes(counts))
    assert failures <= 3


def test_a_few_rows_do_not_prove_a_change_of_scale():
    scores = torch.randn(2, 400, 6, generator=torch.Generator().manual_seed(0)).numpy()
    noisy = zip(scores[0] + 0.3 * scores[1], scores[0], strict=True)
    assert sum(bool(damage.changed_scale(Scores("scores", *two))) for two in noisy) <= 4
