"""Compares two rerankers by the order of each query's candidates, and by their logits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from runner.measure.scores import rmse
from runner.plugins import Predictions, Scores
from runner.records.result import Metrics
from runner.tasks.retrieval import metrics as ranking
from runner.tasks.retrieval.comparison import RankingComparison

if TYPE_CHECKING:
    from runner.tasks.reranking.task import Reranking


class RerankingComparison(RankingComparison):
    task: "Reranking"

    def candidates(self, query: int) -> Sequence[int]:
        return self.task.candidates[query]

    def candidate_counts(self) -> np.ndarray:
        return np.array(list(map(len, self.task.candidates)))

    def _rank_both(self) -> tuple[np.ndarray, np.ndarray]:
        return self._rank(self.logits), self._rank(self.baseline_logits)

    def _rank(self, logits: np.ndarray) -> np.ndarray:
        by_query = np.split(logits[:, 0], self.candidate_counts().cumsum()[:-1])
        return np.stack(list(map(ranking.top_ranks, by_query)))

    def predictions(self, *, by_labels: bool) -> Predictions:
        if not by_labels:
            queries = np.arange(len(self.task.candidates)).repeat(self.candidate_counts())
            return Predictions(self.logits[:, 0], self.baseline_logits[:, 0], None, queries)
        # By a document's place among its query's candidates. The others come after those.
        gains = []
        for query, candidates in zip(self.task.queries, self.task.candidates, strict=True):
            documents = dict.fromkeys([*candidates, *query.gains])
            gains.append({place: query.gains.get(one, 0) for place, one in enumerate(documents)})
        return Predictions(*self.rankings, ranking.stack_judgements(gains))

    def further_metrics(self) -> Metrics:
        return super().further_metrics() | {
            "score_shift": float(np.mean(self.logits - self.baseline_logits)),
            "score_rmse": rmse(self.logits, self.baseline_logits),
            "score_spread": float(self.baseline_logits.std()),
        }

    def thresholded_scores(self) -> Scores:
        return Scores("scores", self.logits[:, 0], self.baseline_logits[:, 0])

    def findings(self, metrics: Metrics) -> list[str]:
        return [
            *super().findings(metrics),
            f"Its logits differ from the baseline's by {metrics['score_shift']:+z.2f} on average "
            f"and by {metrics['score_rmse']:.2f} in root mean square. The baseline's have a "
            f"standard deviation of {metrics['score_spread']:.2f}.",
        ]
