"""Scores an embedder on queries, on scored pairs or on plain texts, and distils its vectors."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.checkpoints import heads
from runner.core.errors import UserError
from runner.data.retrieval.collection import ScoredPair
from runner.data.retrieval.rows import Shape
from runner.data.sampling import sample
from runner.measure.scores import PEARSON, SPEARMAN
from runner.plugins import (
    UNLABELLED,
    Checkpoint,
    Metric,
    Recipes,
    Scoring,
    Tensor,
)
from runner.runtime.predictor import PredictorOptions
from runner.tasks.retrieval import metrics as ranking
from runner.tasks.retrieval.comparison import FEW_NEIGHBOURS
from runner.tasks.retrieval.task import OWN_ROUTE, RetrievalTask, RetrievalWording, text_key
from runner.tasks.text_embedding.comparison import EmbeddingComparison
from runner.tasks.text_embedding.model import EmbeddingModel
from runner.tasks.text_embedding.predictor import Embedder

LOSS_WEIGHT = 30  # brings the vectors' error level with distillation's error in the hidden states
LEAST_SPREAD = 0.05  # of the vectors' mean square, for a batch whose vectors hardly differ
UNJUDGED_GATE = f"gate.max_quality_drop=0.05 gate.min_top10_overlap={FEW_NEIGHBOURS}"


class EmbedderWording(RetrievalWording):
    snippet = Path(__file__).with_name("snippet.py.jinja")
    pipeline_tag = "sentence-similarity"
    static_shapes_note = (
        "Unless the network pools by itself, that output is not yet an embedding. Drop the "
        "padding, and then pool and normalise as `modules.json` says. Put any prompt from "
        "`config_sentence_transformers.json` before the text."
    )


class TextEmbedding(RetrievalTask):
    predictor_class = Embedder
    comparison_class = EmbeddingComparison
    quality_metrics: tuple[Metric, ...] = (*ranking.METRICS, SPEARMAN, PEARSON)
    likeness_metric = Metric("cosine_similarity", ranking.similarities)
    recipes = Recipes(routes=(OWN_ROUTE,), needs_teacher=True, usual_length=54)
    scoring = Scoring(
        tuning_rows=3000,
        tunes_on_training_rows=False,
        has_exact_baseline=True,  # as the index that a user has was made
    )
    wording = EmbedderWording()
    most_queries = 10_000
    made_up_query_count = 500
    pairs_are_queries = False
    pairs: Sequence[ScoredPair] = ()  # that are scored, where the data has no queries

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        has_head = checkpoint.has_architecture("ForSequenceClassification")
        return heads.is_embedder(checkpoint) and not has_head

    @classmethod
    def takes_checkpoint(cls, checkpoint: Checkpoint) -> bool:
        return cls.recognises(checkpoint) or heads.can_classify_text(checkpoint)

    def _is_meant(self, shape: Shape) -> bool:
        return shape.doubt is None

    def _suit_the_data(self) -> None:
        collection, config = self.collection, self.config
        if collection.pairs:
            if config.gate.min_top10_overlap is not None:
                raise UserError(
                    "Scored pairs have no nearest documents. Unset gate.min_top10_overlap."
                )
            self.pairs = sample(collection.pairs, config.data.max_eval, config.seed)
            self.quality_metrics, self.unit_name = (SPEARMAN, PEARSON), "pairs"
            return
        self.quality_metrics = ranking.METRICS
        self.unit_name = "texts" if collection.held_out else "queries"
        if collection.is_judged:
            self.scoring = replace(self.scoring, further_drops=(f"{ranking.OLD_INDEX}_drop",))
        else:
            self.scoring = replace(self.scoring, default_gate=UNJUDGED_GATE)

    def _open_predictor(self, checkpoint: Checkpoint) -> Embedder:
        embedder, model = Embedder(checkpoint, PredictorOptions.of(self.config)), self.config.model
        prompts = embedder.modules.prompts
        if checkpoint.name == model.id:  # a teacher or a student has prompts of its own
            given = {"query": model.query_prompt, "document": model.document_prompt}
            prompts |= {role: text for role, text in given.items() if text is not None}
        for note in embedder.modules.notes:
            self.reporter.note(note)
        if prompts["query"] or prompts["document"]:
            self.reporter.note(
                f"Queries start with {prompts['query']!r} (model.query_prompt), and documents with "
                f"{prompts['document']!r} (model.document_prompt)."
            )
        return embedder

    def open_model(self, checkpoint: Checkpoint) -> EmbeddingModel:
        baseline = self._baseline_predictor
        embedder = baseline if checkpoint is self._baseline else self._open_predictor(checkpoint)
        modules = embedder.modules
        # Pairs get a prompt that the user or E5's name gave, since `encode` applies no other.
        if self.pairs and modules.prompts["query"] != modules.saved_prompts["query"]:
            modules.prompts["default"] = modules.prompts["query"]
        # A saved model is scored as it will be used.
        if embedder is not baseline and not checkpoint.ir_folder:
            modules.match_scores_of(baseline.modules)
        if modules.width != baseline.modules.width:
            raise UserError(
                f"{checkpoint.name} gives vectors of width {modules.width}, and "
                f"{self._baseline.name} of {baseline.modules.width}. An index takes only one "
                "width, so give a model with the same."
            )
        return EmbeddingModel(self, embedder)

    def unit_labels(self) -> list[Any]:
        if self.pairs:
            return [(pair.score,) for pair in self.pairs]
        return [UNLABELLED] * self.collection.held_out or super().unit_labels()

    def leave_out(self, keys: Set[int]) -> bool:
        if not self.pairs:
            return super().leave_out(keys)
        pairs = [
            pair for pair in self.pairs if not keys >= {text_key(pair.first), text_key(pair.second)}
        ]
        self.pairs = pairs or self.pairs
        return bool(pairs)

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def teacher_divergence(
        self, logits: Tensor, teacher: Tensor, temperature: float, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        """Relative to how far the vectors lie apart, since some models keep them all close."""
        spread = (
            teacher.var(0, correction=0).mean().clamp(min=LEAST_SPREAD * teacher.square().mean())
        )
        return LOSS_WEIGHT * (logits - teacher).square().mean() / spread

    def sensitivity_terms(self, logits: Tensor) -> Tensor:
        return (2 * LOSS_WEIGHT) ** 0.5 * logits / logits.detach().norm(dim=1, keepdim=True)
