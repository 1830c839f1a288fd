"""The documents and the queries on which a search compares embedders or rerankers."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from runner.data.retrieval.collection import Document, Query
from runner.data.retrieval.made_up import made_up_queries
from runner.data.sampling import sample
from runner.plugins import Metric
from runner.tasks.retrieval import metrics as ranking

HELD_OUT_SHARE = 0.2
MOST_HELD_OUT_DOCUMENTS, MOST_DOCUMENTS = 300, 1500


@dataclass(frozen=True)
class TuningRows:
    documents: list[Document]  # that are searched. The held-out ones come first
    held_out: int  # of those documents, which nothing trains on
    queries: list[Query]  # a made-up one is judged: the document that it came from is relevant

    @classmethod
    def draw(
        cls,
        documents: Sequence[Document],
        queries: Sequence[Query],
        count: int,
        seed: int,
        *,
        holds_documents_out: bool,
        is_allowed: Callable[[str], bool],
    ) -> "TuningRows":
        """Takes training documents and queries. Queries are made up where the real ones are few."""
        held_out: list[Document] = []
        if holds_documents_out:
            most = min(int(HELD_OUT_SHARE * len(documents)), MOST_HELD_OUT_DOCUMENTS)
            held_out = sample(documents, most, seed)
        taken = set(held_out)
        others = [document for document in documents if document not in taken]
        searched = held_out + sample(others, MOST_DOCUMENTS - len(held_out), seed)

        real = sample(queries, min(int(HELD_OUT_SHARE * len(queries)), count), seed)
        drawn = {query.text: Query(query.text) for query in real}
        generator = random.Random(f"{seed} tuning")
        for _ in range(count - len(real)):
            source = generator.randrange(len(held_out or searched))
            text = next(made_up_queries([searched[source]], generator))
            if is_allowed(text):
                drawn.setdefault(text, Query(text, {source: 1}))
        return cls(searched, len(held_out), list(drawn.values()))

    @property
    def texts(self) -> list[str]:
        """Those that nothing may train on."""
        held_out = [document.text for document in self.documents[: self.held_out]]
        return held_out + [query.text for query in self.queries]


def lost_quality(
    metric: Metric, scores: np.ndarray, baseline: np.ndarray, gains: Sequence[dict[int, float]]
) -> np.ndarray:
    """Takes both models' scores by query and document. Returns each query's loss."""
    assert metric.compute
    judgements = ranking.stack_judgements(gains)
    before, after = (metric.compute(_ranks(one), judgements) for one in (baseline, scores))
    return np.asarray(before - after)


def lost_overlap(scores: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Returns the share of the baseline's best documents that each query loses."""
    candidates = np.full(len(scores), scores.shape[1])
    return 1 - ranking.overlap(_ranks(scores), _ranks(baseline), candidates)


def _ranks(scores: np.ndarray) -> np.ndarray:
    return np.stack(list(map(ranking.top_ranks, scores)))
