"""Rerankers, checked against sentence-transformers and trec_eval."""

import bm25s
import numpy as np
import pytest
import tiny
import tiny_search
import torch
from sentence_transformers import CrossEncoder
from tiny_search import EXACT, save_reranker, texts_of, trec_mean, write_beir

from runner import UserError
from runner.tasks.reranking.bm25 import best_matches

CORPUS, ASKED, JUDGED = tiny_search.collection(60, 24)
TEXTS = dict(zip(CORPUS, texts_of(CORPUS), strict=True))
QUICK = ("runtime.precision=f32", "benchmark.enabled=false", "algorithm=none")


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return save_reranker(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def job(reranker, tmp_path_factory):
    beir = write_beir(tmp_path_factory.mktemp("beir"), CORPUS, ASKED, JUDGED)
    return f"model.id={reranker}", f"data.path={beir}", *QUICK


def delivered(outcome):
    return CrossEncoder(str(outcome.folder / "model"), backend="openvino", model_kwargs=dict(EXACT))


def reranked(model, candidates):
    def scores(query, own):
        return model.predict([(ASKED[query], TEXTS[key]) for key in own], batch_size=1).tolist()

    return {q: dict(zip(own, scores(q, own), strict=True)) for q, own in candidates.items()}


def test_the_candidates_are_those_of_bm25s():
    index = bm25s.BM25()
    index.index(bm25s.tokenize(list(TEXTS.values()), show_progress=False), show_progress=False)
    words = bm25s.tokenize(list(ASKED.values()), return_ids=False, show_progress=False)
    found = best_matches(list(TEXTS.values()), list(ASKED.values()), 12)
    for own, scores in zip(found, map(index.get_scores, words), strict=True):
        assert scores[own] == pytest.approx(np.sort(scores)[::-1][:12])


def test_the_figures_are_a_recount_and_the_scores_keep_their_scale(run_job, job, reranker):
    outcome = run_job(
        *(*job, "algorithm=[refit_pruning,distillation,quantization]", "data.candidates=15"),
        *("benchmark.enabled=true", "algorithm.target_sparsity=0.2", "train.learning_rate=3e-4"),
    )
    metrics, keys = outcome.metrics, sorted(TEXTS, reverse=True)
    matches = best_matches([TEXTS[key] for key in keys], list(ASKED.values()), 15)
    candidates = {q: [keys[n] for n in own] for q, own in zip(ASKED, matches, strict=True)}
    new, old = (
        reranked(one, candidates) for one in (delivered(outcome), CrossEncoder(str(reranker)))
    )
    assert outcome.result.facts.task == "reranking"
    assert metrics["baseline_ndcg_at_10"] == pytest.approx(trec_mean(JUDGED, old))
    assert metrics["quality"] == pytest.approx(trec_mean(JUDGED, new), abs=2e-3)
    ours, theirs = (np.array([[*one.values()] for one in run.values()]) for run in (new, old))
    assert metrics["score_rmse"] == pytest.approx(np.sqrt(np.mean((ours - theirs) ** 2)), rel=0.02)
    assert metrics["score_rmse"] < 0.5 * theirs.std()
    assert metrics["eval_samples"] == len(ASKED)
    assert metrics["throughput"] > 0


def test_rows_bring_their_own_candidates_and_crossencoders_own_folder_loads(
    run_job, reranker, tmp_path
):
    saved = CrossEncoder(str(reranker), activation_fn=torch.nn.Tanh(), max_length=16)
    saved.save(str(tmp_path / "model"), create_model_card=False)
    rows = [(ASKED[q], TEXTS[d], gain) for q, gains in JUDGED.items() for d, gain in gains.items()]
    tiny.write_csv(tmp_path / "data/test.csv", rows, ("query", "passage", "label"))
    outcome = run_job(f"model.id={tmp_path / 'model'}", f"data.path={tmp_path / 'data'}", *QUICK)
    expected, found = reranked(saved, JUDGED), reranked(delivered(outcome), JUDGED)
    assert found["q1"] == pytest.approx(expected["q1"], abs=1e-4)
    assert outcome.metrics["ndcg_at_10"] == pytest.approx(trec_mean(JUDGED, expected))
    assert outcome.metrics["mrr_at_10"] == pytest.approx(trec_mean(JUDGED, expected, "recip_rank"))


def test_a_corpus_alone_is_judged_by_the_baseline(run_job, job, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(TEXTS.values()))
    outcome = run_job(*job, f"data.path={tmp_path / 'a.txt'}", "algorithm=refit_pruning")
    assert outcome.result.quality_metric["name"] == "concordance"
    assert 0.5 < outcome.metrics["quality"] < 1
    assert 0.5 < outcome.metrics["top10_overlap"] < 1


def test_one_output_with_classes_is_a_classifier_and_two_outputs_are_no_reranker(
    run_job, job, reviews_folder, classifier_folder
):
    outcome = run_job(*job, f"data.path={reviews_folder}", "dry_run=true")
    assert outcome.result.facts.task == "text_classification"
    with pytest.raises(UserError, match=r"with one output, and .* has 2"):
        run_job(*job, f"model.id={classifier_folder}", "model.task=reranking")


def test_a_logged_model_scores_a_pair(served, job, reranker):
    _, model = served(*job)
    expected = CrossEncoder(str(reranker)).predict([("good a", "bad a a")])
    assert model.predict([["good a", "bad a a"]])[0]["score"] == pytest.approx(
        expected[0], abs=1e-4
    )
