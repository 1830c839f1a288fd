"""Rankings and their metrics, as trec_eval defines them.

A ranking is a row of document indices, padded with NONE. A query's judgements are a row of
(index, gain) pairs, padded likewise.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from runner.plugins import Metric

DEPTH = 10
NONE = -1
OLD_INDEX = "ndcg_at_10_old_index"
DISCOUNTS = 1 / np.log2(np.arange(DEPTH) + 2)
SCORES_AT_ONCE = 2**24


def stack_judgements(queries: Sequence[Mapping[int, float]]) -> np.ndarray:
    relevant = [[pair for pair in gains.items() if pair[1] > 0] for gains in queries]
    stacked = np.full((len(queries), max([DEPTH, *map(len, relevant)]), 2), (NONE, 0.0))
    for row, pairs in zip(stacked, relevant, strict=True):
        row[: len(pairs)] = np.reshape(pairs, (-1, 2))
    return stacked


def top_ranks(scores: np.ndarray) -> np.ndarray:
    """Returns the indices of the highest scores. Of equal scores, the earlier comes first."""
    least = np.partition(scores, -DEPTH)[-DEPTH] if len(scores) > DEPTH else -np.inf
    contenders = np.flatnonzero((scores >= least) & (scores > -np.inf))
    best = contenders[np.argsort(-scores[contenders], kind="stable")[:DEPTH]]
    return np.pad(best, (0, DEPTH - len(best)), constant_values=NONE)


def _ordering_scores(queries: np.ndarray, documents: np.ndarray, similarity: str) -> np.ndarray:
    """A query's own norm changes no ranking, so it is left out."""
    if similarity == "manhattan":
        return np.asarray(-scipy.spatial.distance.cdist(queries, documents, "cityblock"))
    norms = np.sqrt(np.einsum("ij,ij->i", documents, documents)).clip(1e-12)
    scores: np.ndarray = queries @ documents.T
    scores /= norms if similarity == "cosine" else 1
    scores -= norms**2 / 2 if similarity == "euclidean" else 0
    return scores


def all_scores(queries: np.ndarray, documents: np.ndarray, similarity: str) -> np.ndarray:
    """Returns each query's similarity to each document."""
    if similarity == "dot":
        return np.asarray(queries @ documents.T)
    distance = "cityblock" if similarity == "manhattan" else similarity
    return np.asarray(-scipy.spatial.distance.cdist(queries, documents, distance))


def search(
    queries: np.ndarray, documents: np.ndarray, similarity: str, barred: Sequence[int | None] = ()
) -> np.ndarray:
    """Returns each query's nearest documents. `barred` has one that the query must not find."""
    step = max(SCORES_AT_ONCE // len(documents), 1)
    ranks: list[np.ndarray] = []
    for start in range(0, len(queries), step):
        scores = _ordering_scores(queries[start : start + step], documents, similarity)
        for row, document in zip(scores, barred[start : start + step], strict=False):
            if document is not None:
                row[document] = -np.inf
        ranks += map(top_ranks, scores)
    return np.stack(ranks)


def similarities(first: np.ndarray, second: np.ndarray, similarity: str = "cosine") -> np.ndarray:
    """Compares each row with the same row of the other array."""
    if similarity in ("euclidean", "manhattan"):
        return np.asarray(-np.linalg.norm(first - second, 1 + (similarity == "euclidean"), axis=1))
    products = np.einsum("ij,ij->i", first, second, dtype=np.float64)
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray(products / norms.clip(1e-12) if similarity == "cosine" else products)


def overlap(ranks: np.ndarray, other: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Returns the share of each query's top documents that the other ranking has too.

    Any order of 10 candidates or fewer has them all in its top 10, so the better half counts.
    """
    depths = np.where(candidates > DEPTH, DEPTH, np.maximum(candidates // 2, 1))
    is_top = np.arange(DEPTH) < depths[:, None]
    is_shared = ((ranks[:, :, None] == other[:, None]) & is_top[:, None]).any(2) & is_top
    return np.asarray(is_shared.sum(1) / depths)


def ndcg(ranks: np.ndarray, judgements: np.ndarray) -> np.ndarray:
    ideal = -np.sort(-judgements[..., 1])[:, :DEPTH] @ DISCOUNTS
    return np.asarray(_gains(ranks, judgements) @ DISCOUNTS / np.where(ideal, ideal, 1))


def reciprocal_rank(ranks: np.ndarray, judgements: np.ndarray) -> np.ndarray:
    return np.asarray(((_gains(ranks, judgements) > 0) / np.arange(1, DEPTH + 1)).max(1))


def recall(ranks: np.ndarray, judgements: np.ndarray) -> np.ndarray:
    relevant = (judgements[..., 1] > 0).sum(1)
    return np.asarray((_gains(ranks, judgements) > 0).sum(1) / relevant.clip(1))


def _gains(ranks: np.ndarray, judgements: np.ndarray) -> np.ndarray:
    found = ranks[:, :, None] == judgements[:, None, :, 0]
    return np.asarray(np.einsum("qrj,qj->qr", found, judgements[..., 1]))


NDCG = Metric("ndcg_at_10", ndcg)
METRICS: tuple[Metric, ...] = (
    NDCG,
    Metric("mrr_at_10", reciprocal_rank),
    Metric("recall_at_10", recall),
)
