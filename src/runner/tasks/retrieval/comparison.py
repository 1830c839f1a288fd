"""Compares the documents that two models rank highest."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.plugins import Comparison
from runner.records.result import Metrics
from runner.tasks.retrieval import metrics as ranking

if TYPE_CHECKING:
    from runner.tasks.retrieval.task import RetrievalTask

FEW_NEIGHBOURS = 0.7
SHOWN_CHARACTERS = 200  # of a document that has no id


class RankingComparison(Comparison, ABC):
    task: "RetrievalTask"

    @abstractmethod
    def _rank_both(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the model's and the baseline's best places among each query's `candidates`."""

    @abstractmethod
    def candidates(self, query: int) -> Sequence[int]:
        """Returns the numbers of the documents that are ranked for a query."""

    @abstractmethod
    def candidate_counts(self) -> np.ndarray:
        """Returns how many documents each query can find."""

    @cached_property
    def rankings(self) -> tuple[np.ndarray, np.ndarray]:
        return self._rank_both()

    def overlaps(self, ranks: np.ndarray) -> np.ndarray:
        """Returns the share of the baseline's best documents that each query keeps."""
        return ranking.overlap(ranks, self.rankings[1], self.candidate_counts())

    def further_metrics(self) -> Metrics:
        share = float(self.overlaps(self.rankings[0]).mean())
        if share < FEW_NEIGHBOURS and not self.task.is_labelled:
            self.task.reporter.warn(
                f"A query keeps only {share:.0%} of its 10 best documents, so search results will "
                "change much. Compress less, or score it on queries with judgements.",
                "neighbours_changed",
            )
        return {"top10_overlap": share}

    def changed_rows(self) -> list[dict[str, Any]] | None:
        """Lists the queries whose best document changed."""
        ranks, baseline_ranks = self.rankings
        overlaps, changed = self.overlaps(ranks), []
        for number, query in enumerate(self.task.queries):
            if ranks[number, 0] != baseline_ranks[number, 0]:
                row = {
                    "query": query.text,
                    "baseline_prediction": self._shown(number, baseline_ranks[number, 0]),
                    "prediction": self._shown(number, ranks[number, 0]),
                    "top10_overlap": float(overlaps[number]),
                }
                changed.append(row)
        return changed

    def _shown(self, query: int, place: int) -> str:
        document = self.task.collection.documents[self.candidates(query)[place]]
        return document.id or document.text[:SHOWN_CHARACTERS]

    def findings(self, metrics: Metrics) -> list[str]:
        corpus = self.task.collection.name.rpartition("/")[2]
        lines = []
        if "train/steps" in metrics:
            lines.append(
                f"This model is specialised to the corpus in {corpus!r}: it was fitted to those "
                "documents, and may do worse than its baseline on text of another kind."
            )
        elif metrics.get("num_fake_quantize"):
            lines.append(f"Its int8 ranges are specialised to the corpus in {corpus!r}.")
        if "top10_overlap" in metrics:
            source = "" if self.task.collection.queries else ", made from held-out texts,"
            kept = f"{10 * metrics['top10_overlap']:.1f} of the baseline's 10 best documents"
            if self.candidate_counts().min() <= ranking.DEPTH:
                kept = (
                    f"{metrics['top10_overlap']:.0%} of the baseline's best documents: the better "
                    "half, where it has 10 candidates or fewer"
                )
            lines.append(f"A query{source} keeps on average {kept}.")
        return lines
