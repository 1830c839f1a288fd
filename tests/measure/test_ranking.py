import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from tiny_search import trec_mean

from runner.measure.quality import Paired
from runner.plugins import Metric
from runner.tasks.retrieval import metrics as ranking


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 40))
def test_the_metrics_are_trec_evals_also_with_ties_and_absent_documents(seed, count):
    generator = np.random.default_rng(seed)
    scores = generator.integers(0, 8, (5, count)).astype(float)
    gains = [
        {int(n): int(generator.integers(0, 4)) for n in generator.choice(count + 15, 14)}
        for _ in scores
    ]
    ranks = np.stack(list(map(ranking.top_ranks, scores)))
    # trec_eval ranks equal scores by falling id, which is the order that the corpus is put in.
    judged = {str(q): {str(999 - n): g for n, g in one.items()} for q, one in enumerate(gains)}
    run = {str(q): {str(999 - n): s for n, s in enumerate(row)} for q, row in enumerate(scores)}
    top = {
        query: dict(sorted(found.items(), key=lambda pair: pair[::-1])[-10:])
        for query, found in run.items()
    }
    expected = [
        trec_mean(judged, run),
        trec_mean(judged, top, "recip_rank"),
        trec_mean(judged, run, "recall_10"),
    ]
    found = [metric(ranks, ranking.stack_judgements(gains)) for metric in ranking.METRICS]
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean", "manhattan"])
def test_a_search_in_chunks_finds_the_nearest_documents(similarity, monkeypatch):
    monkeypatch.setattr(ranking, "SCORES_AT_ONCE", 200)
    queries, documents = np.split(np.random.default_rng(0).normal(size=(70, 6)), [11])
    name = {"manhattan": "cityblock"}.get(similarity, similarity)
    far = -queries @ documents.T if name == "dot" else cdist(queries, documents, name)
    assert (ranking.search(queries, documents, similarity) == far.argsort(1)[:, :10]).all()


def test_overlap_counts_shared_documents_in_any_order():
    ranks = np.array([np.arange(10), [3, 4, *[-1] * 8]])
    other = np.array([np.arange(16, 6, -1), [4, 3, *[-1] * 8]])
    # Of two candidates, only the better one counts.
    assert list(ranking.overlap(ranks, other, np.array([50, 2]))) == [0.3, 0]
    assert list(ranking.overlap(ranks, ranks, np.array([50, 2]))) == [1, 1]


def test_rows_that_move_together_widen_the_interval():
    values = np.random.default_rng(0).normal(size=20).repeat(16)
    mean, zeros = Metric("mean", lambda found, _: found), np.zeros(320)
    alone = np.ptp(Paired(mean, values, zeros, zeros).interval())
    grouped = np.ptp(Paired(mean, values, zeros, zeros, np.arange(320) // 16).interval())
    assert grouped / alone == pytest.approx(4, rel=0.15)
