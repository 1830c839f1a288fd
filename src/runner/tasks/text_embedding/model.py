"""An embedder's encoder, and the texts that it is trained and scored on."""

import random
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.data.retrieval.made_up import made_up_passages
from runner.data.sampling import sample
from runner.data.tokens import TokenizedRows
from runner.measure.quality import chosen_metric
from runner.plugins import Example
from runner.tasks.retrieval import metrics as ranking
from runner.tasks.retrieval.model import TIMED_SAMPLE, RetrievalModel
from runner.tasks.retrieval.tuning import lost_overlap, lost_quality
from runner.tasks.source_check import own_logits, rows_to_check, unless_its_library_fails
from runner.tasks.text_embedding.predictor import Embedder

if TYPE_CHECKING:
    from runner.tasks.text_embedding.task import TextEmbedding

# For each of algorithm.spans_per_row: so many texts for each document, and at most so many in all.
TRANSFER_QUERIES, TRANSFER_PASSAGES = (4, 7000), (2, 2800)


class EmbeddingModel(RetrievalModel):
    task: "TextEmbedding"
    predictor: Embedder

    def __init__(self, task: "TextEmbedding", predictor: Embedder) -> None:
        super().__init__(task, predictor.checkpoint, predictor)
        self.usual_role = "default" if task.pairs else None
        self.texts_per_row = 2 if predictor.has_two_prompts else 1  # the second is the role

    def _with_roles(
        self, documents: Sequence[str], queries: Sequence[str]
    ) -> list[tuple[str, str]]:
        """The two texts of a scored pair are alike, so neither is a query."""
        rows = [(text, self.usual_role or "document") for text in documents]
        return rows + [(text, self.usual_role or "query") for text in queries]

    def _evaluation_texts(self) -> tuple[list[str], list[str]]:
        """Returns the searched documents and the queries, or else both texts of each pair."""
        task = self.task
        if task.pairs:
            return [text for pair in task.pairs for text in (pair.first, pair.second)], []
        return [document.text for document in task.searched], [query.text for query in task.queries]

    def _evaluation_rows(self) -> TokenizedRows:
        return self.predictor.encode(self._with_roles(*self._evaluation_texts()))

    def _training_rows(self) -> TokenizedRows:
        task = self.task
        documents, queries = [document.text for document in task.training_documents], []
        if not task.pairs:
            queries = [query.text for query in task.training_queries]
            queries += task.made_up_queries(max(len(documents) - len(queries), 0), "training")
        return self.predictor.encode(self._with_roles(documents, queries))

    def transfer_examples(self, per_row: int) -> list[Example]:
        task, documents = self.task, self.task.training_documents

        def count(for_each_document: int, most: int) -> int:
            return per_row * min(for_each_document * len(documents), most)

        made_up = made_up_passages(documents, random.Random(task.config.seed))
        passages = task.not_evaluated(islice(made_up, count(*TRANSFER_PASSAGES)))
        queries = task.made_up_queries(count(*TRANSFER_QUERIES), "transfer")
        return list(self.predictor.encode(self._with_roles(passages, queries)))

    def tuning_examples(self, set_aside: Sequence[int]) -> Sequence[Example]:
        tuning = self.task.tuning
        documents = [document.text for document in tuning.documents]
        queries = [query.text for query in tuning.queries]
        return self.predictor.encode(self._with_roles(documents, queries))

    def tuning_losses(self, logits: np.ndarray, baseline_logits: np.ndarray) -> dict[str, Any]:
        task, similarity = self.task, self.predictor.modules.similarity
        count, held_out = len(task.tuning.documents), task.tuning.held_out
        baseline = ranking.all_scores(baseline_logits[count:], baseline_logits[:count], similarity)
        scores = ranking.all_scores(logits[count:], logits[:count], similarity)
        if task.pairs:
            return {"quality_drop": _lost_correlation(scores, baseline)}
        losses = {"top10_overlap_drop": lost_overlap(scores, baseline)}
        if not task.is_labelled:
            rows = slice(held_out) if held_out else slice(count, None)
            cosines = ranking.similarities(logits[rows], baseline_logits[rows])
            return losses | {"quality_drop": 1 - cosines}
        on_old_index = ranking.all_scores(logits[count:], baseline_logits[:count], similarity)
        gains = [query.gains for query in task.tuning.queries]
        metric = chosen_metric(task, task.config.evaluation.metric, by_labels=True)
        return losses | {
            "quality_drop": lost_quality(metric, scores, baseline, gains),
            f"{ranking.OLD_INDEX}_drop": lost_quality(ranking.NDCG, on_old_index, baseline, gains),
        }

    def timed_examples(self) -> Sequence[Example]:
        if self.task.pairs:
            return self.eval_examples
        documents = sample(self.task.searched, TIMED_SAMPLE, self.task.config.seed)
        return self.predictor.encode([(document.text, "document") for document in documents])

    def timed_queries(self) -> Sequence[Example]:
        return self.eval_examples[-min(len(self.task.queries) or TIMED_SAMPLE, TIMED_SAMPLE) :]

    def load_network(self) -> Any:
        from runner.checkpoints.pretrained import load_config
        from runner.checkpoints.weights import load_weights

        config = load_config(self.checkpoint)
        config.update(self.predictor.padding_config())
        network = load_weights(
            self.checkpoint, "AutoModel", config, lambda _, name: "pooler." in name
        )
        if hasattr(network, "pooler"):
            network.pooler = None
        return network

    def check_source(self) -> None:
        from runner.checkpoints import source_library

        modules, library = self.predictor.modules, "sentence-transformers"
        if not modules.lists_modules:  # then no library says how it is pooled
            return
        rows = self._with_roles(*map(_first_and_longest, self._evaluation_texts()))
        ours = own_logits(self, self.predictor.encode(rows))
        added = dict(modules.prompts.items() - modules.saved_prompts.items())
        texts = [source_library.Text(text, role, added.get(role)) for text, role in rows]
        with unless_its_library_fails(library, self.task.reporter):
            theirs = source_library.sentence_vectors(
                self.checkpoint, texts, self.predictor.max_length
            )
            source_library.require_same(ours, theirs, self.checkpoint.name, library)


def _lost_correlation(scores: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Pairs each text with its nearest other one. The mean is 1 less the models' correlation."""
    nearest = np.argsort(-baseline)[:, :2][:, -1:]  # the first is the text that it was made from
    both = [np.take_along_axis(one, nearest, 1)[:, 0] for one in (scores, baseline)]
    ours, theirs = ((one - one.mean()) / max(one.std(), 1e-12) for one in both)
    return np.asarray((ours - theirs) ** 2 / 2)


def _first_and_longest(texts: Sequence[str]) -> list[str]:
    return [texts[number] for number in rows_to_check(list(map(len, texts)))]
