"""Compares two embedders: by what they retrieve, by scored pairs, or by their vectors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.core.events import USELESS_MODEL
from runner.measure import damage
from runner.measure.quality import Paired
from runner.plugins import Predictions, Scores
from runner.records.result import Metrics
from runner.tasks.retrieval import metrics as ranking
from runner.tasks.retrieval.comparison import RankingComparison
from runner.tasks.retrieval.metrics import OLD_INDEX
from runner.tasks.text_embedding.model import EmbeddingModel

if TYPE_CHECKING:
    from runner.tasks.text_embedding.task import TextEmbedding


class EmbeddingComparison(RankingComparison):
    """The logits are the vectors of the documents and then the queries, or of pairs' texts."""

    task: "TextEmbedding"
    model: EmbeddingModel
    baseline: EmbeddingModel

    def candidates(self, query: int) -> Sequence[int]:
        return range(len(self.task.searched))

    def candidate_counts(self) -> np.ndarray:
        count = len(self.task.searched)
        return np.array([count - (query.own_document is not None) for query in self.task.queries])

    def _search(self, queries: np.ndarray, index: np.ndarray, owner: EmbeddingModel) -> np.ndarray:
        """Takes the queries of one array and the documents of another, which `owner` embedded."""
        count = len(self.task.searched)
        barred = [query.own_document for query in self.task.queries]
        return ranking.search(
            queries[count:], index[:count], owner.predictor.modules.similarity, barred
        )

    def _rank_both(self) -> tuple[np.ndarray, np.ndarray]:
        """Each model searches its own index."""
        return (
            self._search(self.logits, self.logits, self.model),
            self._search(self.baseline_logits, self.baseline_logits, self.baseline),
        )

    def _judgements(self) -> np.ndarray:
        return ranking.stack_judgements([query.gains for query in self.task.queries])

    def predictions(self, *, by_labels: bool) -> Predictions:
        task = self.task
        if not by_labels:  # of the rows that were not trained on
            held_out = task.collection.held_out
            rows = slice(held_out) if held_out else slice(-len(task.queries), None)
            return Predictions(self.logits[rows], self.baseline_logits[rows])
        if task.pairs:
            scores = self.thresholded_scores()
            return Predictions(
                scores.model, scores.baseline, np.array([pair.score for pair in task.pairs])
            )
        return Predictions(*self.rankings, self._judgements())

    def thresholded_scores(self) -> Scores:
        """Returns the similarity of each pair, or of each query to a near and a far document."""
        rows = np.arange(len(self.logits))
        first, second = rows[::2], rows[1::2]
        if not self.task.pairs:
            count = len(self.task.searched)
            nearest = self.rankings[1][:, 0]
            others = np.random.default_rng(0).integers(count, size=len(nearest))
            first, second = np.tile(rows[count:], 2), np.concatenate([nearest, others])

        def similarities(model: EmbeddingModel, vectors: np.ndarray) -> np.ndarray:
            return ranking.similarities(
                vectors[first], vectors[second], model.predictor.modules.similarity
            )

        return Scores(
            "similarities",
            similarities(self.model, self.logits),
            similarities(self.baseline, self.baseline_logits),
        )

    def further_metrics(self) -> Metrics:
        self._warn_of_other_vectors()
        if self.task.pairs:
            return {}
        metrics = super().further_metrics()
        on_old_index = self._search(self.logits, self.baseline_logits, self.baseline)
        metrics["top10_overlap_old_index"] = float(self.overlaps(on_old_index).mean())
        if self.task.is_labelled:
            paired = Paired(ranking.NDCG, on_old_index, self.rankings[1], self._judgements())
            metrics |= paired.summary(OLD_INDEX)
        return metrics

    def _warn_of_other_vectors(self) -> None:
        warn = self.task.reporter.warn
        if problem := damage.collapsed_vectors(self.logits, self.baseline_logits):
            warn(f"The compressed model {problem}. Do not ship it.", USELESS_MODEL)
        elif damage.vectors_have_moved(self.logits, self.baseline_logits):
            warn(
                "The model's vectors point elsewhere than the baseline's, so the old index is "
                "lost: every document would have to be embedded again. Choose a milder recipe.",
                "vectors_moved",
            )

    def changed_rows(self) -> list[dict[str, Any]] | None:
        return None if self.task.pairs else super().changed_rows()

    def findings(self, metrics: Metrics) -> list[str]:
        lines = super().findings(metrics)
        if "top10_overlap_old_index" in metrics:
            lines.append(
                "If you keep your index, and embed only the queries with this model, a query keeps "
                f"{metrics['top10_overlap_old_index']:.0%} of them."
            )
        if OLD_INDEX in metrics:
            lines.append(
                f"nDCG@10 is {metrics['baseline_ndcg_at_10']:.3f} for the baseline, "
                f"{metrics['ndcg_at_10']:.3f} if this model embeds the documents again, and "
                f"{metrics[OLD_INDEX]:.3f} on the old index."
            )
        prompts = self.model.predictor.modules.prompts
        if not self.task.pairs and (prompts["query"] or prompts["document"]):
            lines.append("It needs its prompts, which encode_query and encode_document add.")
        return lines
