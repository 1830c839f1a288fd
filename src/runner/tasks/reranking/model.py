"""A cross-encoder, and the pairs that it is trained and scored on."""

import random
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.data.retrieval.made_up import shortened
from runner.data.text import Texts
from runner.data.tokens import TokenizedRows
from runner.measure.quality import chosen_metric
from runner.plugins import Example
from runner.tasks.reranking.predictor import Reranker
from runner.tasks.retrieval.model import TIMED_SAMPLE, RetrievalModel
from runner.tasks.retrieval.tuning import lost_overlap, lost_quality
from runner.tasks.source_check import own_logits, rows_to_check, unless_its_library_fails

if TYPE_CHECKING:
    from runner.tasks.reranking.task import Reranking

AUTO_CLASS = "AutoModelForSequenceClassification"
TRAINING_PAIRS = 1500
TRANSFER_PAIRS = (4, 4000)  # for each of algorithm.spans_per_row: for each document, and in all
PAIRS_PER_QUERY = 2
GIVEN_PAIRS_PER_QUERY = 4  # of the candidates that the data lists
TUNING_CANDIDATES = 5  # many queries with few candidates measure a loss best for their cost
SHORTENED_SHARE = 0.7  # of the made-up pairs' passages, since short pairs are quick to learn from


class RerankingModel(RetrievalModel):
    task: "Reranking"
    predictor: Reranker
    texts_per_row = 2

    def _evaluation_rows(self) -> TokenizedRows:
        task, pairs = self.task, []
        for query, candidates in zip(task.queries, task.candidates, strict=True):
            pairs += [(query.text, task.collection.documents[number].text) for number in candidates]
        return self.predictor.encode(pairs)

    def _training_rows(self) -> TokenizedRows:
        task, given = self.task, list[Texts]()
        generator = random.Random(task.config.seed)
        for query in task.training_queries:
            drawn = generator.sample(
                query.candidates, min(len(query.candidates), GIVEN_PAIRS_PER_QUERY)
            )
            texts = (task.collection.documents[number].text for number in drawn)
            given += [(query.text, text) for text in texts if task.may_train_on(text)]
        count = min(TRAINING_PAIRS, PAIRS_PER_QUERY * len(task.training_documents))
        queries = [query.text for query in task.training_queries if not query.candidates]
        queries += task.made_up_queries(max(count - len(given), 0) // PAIRS_PER_QUERY, "training")
        return self.predictor.encode(given + self._with_hard_passages(queries, generator))

    def transfer_examples(self, per_row: int) -> list[Example]:
        task, (for_each_document, most) = self.task, TRANSFER_PAIRS
        count = per_row * min(for_each_document * len(task.training_documents), most)
        queries = task.made_up_queries(count // PAIRS_PER_QUERY, "transfer")
        generator, pairs = random.Random(task.config.seed + 1), []
        for query, text in self._with_hard_passages(queries, generator):
            is_shortened = generator.random() < SHORTENED_SHARE
            pairs.append((query, shortened(text, generator) if is_shortened else text))
        return list(self.predictor.encode(pairs))

    def _with_hard_passages(self, queries: Sequence[str], generator: random.Random) -> list[Texts]:
        """Pairs each query with documents that BM25 would hand to the reranker."""
        from runner.tasks.reranking.bm25 import best_matches

        texts = [document.text for document in self.task.training_documents]
        matches = best_matches(texts, queries, self.task.config.data.candidates) if queries else []
        # The order of the best matches decides a ranking, so they are drawn most often.
        return [
            (query, texts[found[place]])
            for query, found in zip(queries, matches, strict=True)
            for place in {int(len(found) * generator.random() ** 2) for _ in range(PAIRS_PER_QUERY)}
        ]

    @cached_property
    def _tuning_candidates(self) -> list[list[int]]:
        """Returns those of the first tuning queries. Any relevant document comes last."""
        from runner.tasks.reranking.bm25 import best_matches

        task, count = self.task, TUNING_CANDIDATES
        if task.config.gate.min_top10_overlap is not None:
            count = max(task.config.data.candidates, count)
        texts = [document.text for document in task.tuning.documents]
        queries = task.tuning.queries[
            : max(len(task.tuning.queries) * TUNING_CANDIDATES // count, 1)
        ]
        matches = best_matches(texts, [query.text for query in queries], count)
        candidates = []
        for query, best in zip(queries, matches, strict=True):
            others = [number for number in best if number not in query.gains]
            candidates.append([*others[: len(best) - len(query.gains)], *query.gains])
        return candidates

    def tuning_examples(self, set_aside: Sequence[int]) -> Sequence[Example]:
        tuning, pairs = self.task.tuning, []
        for query, candidates in zip(tuning.queries, self._tuning_candidates, strict=False):
            pairs += [(query.text, tuning.documents[number].text) for number in candidates]
        return self.predictor.encode(pairs)

    def tuning_losses(self, logits: np.ndarray, baseline_logits: np.ndarray) -> dict[str, Any]:
        task, queries = self.task, len(self._tuning_candidates)
        scores, baseline = (one[:, 0].reshape(queries, -1) for one in (logits, baseline_logits))
        losses = {"top10_overlap_drop": lost_overlap(scores, baseline)}
        if task.is_labelled:
            metric = chosen_metric(task, task.config.evaluation.metric, by_labels=True)
            gains = [{scores.shape[1] - 1: 1.0}] * queries
            return losses | {"quality_drop": lost_quality(metric, scores, baseline, gains)}
        # Their mean is 1 less the concordance.
        spread = scores.var() + baseline.var() + (scores.mean() - baseline.mean()) ** 2
        return losses | {"quality_drop": np.square(scores - baseline).mean(1) / max(spread, 1e-12)}

    def timed_queries(self) -> Sequence[Example]:
        return self.eval_examples[:TIMED_SAMPLE]

    def load_network(self) -> Any:
        from runner.checkpoints.classifier import head_labels, load_classifier

        outputs = head_labels(self.checkpoint, AUTO_CLASS) or []
        changes = self.predictor.padding_config()
        return load_classifier(self.checkpoint, AUTO_CLASS, outputs, changes, new_head=False)

    def check_source(self) -> None:
        from runner.checkpoints import source_library

        task, library = self.task, "sentence-transformers"
        texts = [task.collection.documents[number].text for number in task.candidates[0]]
        pairs = [(task.queries[0].text, texts[n]) for n in rows_to_check(list(map(len, texts)))]
        ours = np.concatenate(own_logits(self, self.predictor.encode(pairs)))
        with unless_its_library_fails(library, task.reporter):
            theirs = source_library.cross_encoder_logits(
                self.checkpoint, pairs, self.predictor.max_length
            )
            source_library.require_same([ours], [theirs], self.checkpoint.name, library)
