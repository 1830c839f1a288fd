"""Chooses each query's candidates for a reranker, and distils its logits."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from runner.checkpoints import heads, sentence_folder, students
from runner.core.errors import UnsupportedError, UserError
from runner.data.retrieval.rows import Shape
from runner.measure.scores import CONCORDANCE
from runner.plugins import (
    Checkpoint,
    Recipes,
    Route,
    Scoring,
    Tensor,
)
from runner.runtime.predictor import PredictorOptions
from runner.tasks.reranking.comparison import RerankingComparison
from runner.tasks.reranking.model import AUTO_CLASS, RerankingModel
from runner.tasks.reranking.predictor import Reranker
from runner.tasks.retrieval.task import OWN_ROUTE, RetrievalTask, RetrievalWording

LOSS_WEIGHT = 20  # brings the scores' error level with distillation's error in the hidden states
USUAL_SPREAD = 4  # of a cross-encoder's logits

STUDENT_ROUTE = Route(
    student=True,
    starts_untrained=False,
    settings=("train.learning_rate=3e-4", "algorithm.distillation.spans_per_row=2"),
)


class RerankerWording(RetrievalWording):
    snippet = Path(__file__).with_name("snippet.py.jinja")
    pipeline_tag = "text-ranking"


class Reranking(RetrievalTask):
    predictor_class = Reranker
    comparison_class = RerankingComparison
    likeness_metric = CONCORDANCE
    recipes = Recipes(
        routes=(STUDENT_ROUTE, replace(OWN_ROUTE, first_speedup=2.5)),
        needs_teacher=True,
        usual_length=54,
    )
    scoring = Scoring(tuning_rows=600, tunes_on_training_rows=False)
    wording = RerankerWording()
    most_queries = 500
    made_up_query_count = 100
    pairs_are_queries = True

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        config = checkpoint.config
        outputs = len(config.get("id2label") or range(config.get("num_labels", 2)))
        has_one_output = outputs == 1 and checkpoint.has_architecture("ForSequenceClassification")
        return has_one_output or (
            heads.is_cross_encoder(checkpoint) and not heads.can_classify_text(checkpoint)
        )

    @classmethod
    def default_student(cls, baseline: Checkpoint) -> str | None:
        return students.RERANKERS.get(students.for_text(baseline) or "")

    def _is_meant(self, shape: Shape) -> bool:
        checkpoint = self._baseline
        is_named = re.search("rerank|cross-encoder", Path(checkpoint.name).name, re.IGNORECASE)
        is_for_search = bool(is_named) or heads.is_cross_encoder(checkpoint)
        is_corpus = shape.kind == "texts" and shape.doubt is None
        return shape.kind == "queries" or (is_corpus and is_for_search)

    def _open_predictor(self, checkpoint: Checkpoint) -> Reranker:
        from runner.checkpoints.classifier import head_labels

        if heads.is_embedder(checkpoint):
            raise UserError(f"{checkpoint.name} is an embedder. Say model.task=text_embedding.")
        for module in sentence_folder.read_modules(checkpoint.modules_folder):
            if module.kind != "Transformer":
                raise sentence_folder.unsupported(checkpoint.name, module)
        if (outputs := len(head_labels(checkpoint, AUTO_CLASS) or ())) != 1:
            raise UnsupportedError(
                f"A reranker is a sequence classifier with one output, and {checkpoint.name} has "
                f"{outputs or 'no such head'}. Give a trained cross-encoder."
            )
        return Reranker(checkpoint, PredictorOptions.of(self.config))

    def open_model(self, checkpoint: Checkpoint) -> RerankingModel:
        if checkpoint is self._baseline:
            return RerankingModel(self, checkpoint, self._baseline_predictor)
        reranker = self._open_predictor(checkpoint)
        if not checkpoint.ir_folder:
            reranker.take_activation_of(self._baseline_predictor)
        return RerankingModel(self, checkpoint, reranker)

    def _suit_the_data(self) -> None:
        """Finds each query's candidates. They keep the corpus's order, which breaks ties."""
        from runner.tasks.reranking.bm25 import best_matches

        found, count = self.collection, self.config.data.candidates
        candidates = [query.candidates for query in self.queries]
        if not found.lists_candidates:
            documents, queries = (
                [one.text for one in part] for part in (self.searched, self.queries)
            )
            matches = zip(self.queries, best_matches(documents, queries, count + 1), strict=True)
            candidates = [
                [n for n in best if n != query.own_document][:count] for query, best in matches
            ]
            self.reporter.note(f"BM25's best {count} documents are reranked (data.candidates).")
        self.candidates = list(map(sorted, candidates))

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0]

    def teacher_divergence(
        self, logits: Tensor, teacher: Tensor, temperature: float, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        """Matches the scores, and not just their order, so that thresholds still hold."""
        spread = teacher.var(correction=0).clamp(min=0.02 * teacher.square().mean() + 1e-8)
        return LOSS_WEIGHT * (logits - teacher).square().mean() / spread

    def sensitivity_terms(self, logits: Tensor) -> Tensor:
        return (2 * LOSS_WEIGHT) ** 0.5 * logits / USUAL_SPREAD
