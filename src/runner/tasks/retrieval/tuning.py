"""The documents and the queries on which a search compares embedders or rerankers."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from runner.data.retrieval.collection import Document, Query
from runner.data.retrieval.made_up import made_up_queries
from runner.data.sampling import sample
from runner.tasks.retrieval import metrics as ranking

HELD_OUT_SHARE = 0.2
MOST_HELD_OUT_DOCUMENTS, MOST_DOCUMENTS = 300, 1500


@dataclass(frozen=True)
class TuningRows:
    documents: list[Document]  # that are searched. The held-out ones come first
    held_out: int  # of those documents, which nothing trains on
    queries: list[str]

    @classmethod
    def draw(
        cls,
        documents: Sequence[Document],
        queries: Sequence[Query],
        count: int,
        seed: int,
        *,
        holds_documents_out: bool,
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
        made_up = made_up_queries(held_out or searched, random.Random(f"{seed} tuning"))
        texts = [query.text for query in real] + list(islice(made_up, count - len(real)))
        return cls(searched, len(held_out), list(dict.fromkeys(texts)))

    @property
    def texts(self) -> list[str]:
        """Those that nothing may train on."""
        return [*(document.text for document in self.documents[: self.held_out]), *self.queries]


def lost_overlap(scores: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Returns the share of the baseline's best documents that each query loses."""
    ranks = [np.stack(list(map(ranking.top_ranks, one))) for one in (scores, baseline)]
    return 1 - ranking.overlap(ranks[0], ranks[1], np.full(len(scores), scores.shape[1]))
