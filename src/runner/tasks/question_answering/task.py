"""Reads questions with their answers, and trains a model to point at an answer's ends."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.checkpoints.vision.description import numbered_labels
from runner.core.errors import UserError
from runner.data.batching import PADDING_LOGIT
from runner.data.sampling import sample
from runner.plugins import (
    UNLABELLED,
    Checkpoint,
    Metric,
    Recipes,
    Route,
    Scoring,
    Tensor,
    Wording,
)
from runner.runtime.predictor import PredictorOptions
from runner.tasks.question_answering import metrics
from runner.tasks.question_answering.comparison import AnswerComparison
from runner.tasks.question_answering.predictor import Reader, best_tokens
from runner.tasks.question_answering.reader import (
    Question,
    made_up_question,
    read_questions,
)
from runner.tasks.windowed.task import Windowed
from runner.tasks.windowed.windows import Covered

ENOUGH_ROWS = 4000  # questions to distil on. With fewer, algorithm.spans_per_row makes some up


class ReaderWording(Wording):
    snippet = Path(__file__).with_name("snippet.py.jinja")
    agreement = "The two models' answers agree with an F1 of {:.1%}."


class QuestionAnswering(Windowed):
    predictor_class = Reader
    comparison_class = AnswerComparison
    architecture = "ForQuestionAnswering"
    quality_metrics = metrics.METRICS
    likeness_metric = metrics.AGREEMENT
    unit_name = "questions"
    usual_training_units = ENOUGH_ROWS
    # The distillation that fits in an hour loses more than a refit alone.
    recipes = Recipes(routes=(Route(distils=False, first_speedup=1.3),), usual_length=54)
    scoring = Scoring(tuning_rows=800)
    wording = ReaderWording()

    def _find_head(self, checkpoint: Checkpoint) -> list[str] | None:
        return numbered_labels(2) if self.recognises(checkpoint) else None

    def _read(self, head: list[str] | None) -> tuple[list[Question], list[Question]]:
        train, evaluation = read_questions(self.config.data, self.reporter, self.config.seed)
        self.labels = numbered_labels(2)
        self._needs_new_head = head is None
        if self._needs_new_head:
            if not any(question.span for question in train):
                raise UserError(
                    "The model has no head for question answering, and the training questions have "
                    "no answers to train one on. Give answered training questions."
                )
            self._announce_new_head()
        self._may_abstain = any(one.answers == () for one in [*train, *evaluation])
        if self._may_abstain:
            self.reporter.note("Some questions have no answer, so the model may give none.")
        return train, evaluation

    def _open_predictor(self, checkpoint: Checkpoint, **changes: Any) -> Reader:
        # A reader's two outputs are a start and an end, which no other model has in another order.
        reader = Reader(
            checkpoint, PredictorOptions.of(self.config, **changes | {"output_order": None})
        )
        if reader.may_abstain is None:  # a saved model is scored as it answers, whatever the data
            reader.may_abstain = self._may_abstain
        return reader

    def texts_of(self, unit: Question) -> tuple[str, ...]:
        return unit.question, unit.text

    def window_labels(self, unit: Question, covered: Covered, predictor: Reader) -> list[Any]:
        """A window that lacks the whole answer points at the class token."""
        if unit.answers is None or (unit.answers and not unit.span):
            return [UNLABELLED] * len(covered.windows)
        first = last = -1
        if unit.span:
            first = int(np.searchsorted(covered.offsets[:, 1], unit.span[0], "right"))
            last = max(int(np.searchsorted(covered.offsets[:, 0], unit.span[1])) - 1, first)
        return [
            (first - window.start + window.position, last - window.start + window.position)
            if window.start <= first and last < window.end
            else (predictor.class_token(window.features),) * 2
            for window in covered.windows
        ]

    def load_network(
        self, checkpoint: Checkpoint, config_changes: dict[str, Any], head_order: list[int] | None
    ) -> Any:
        from runner.checkpoints.classifier import is_in_the_head
        from runner.checkpoints.pretrained import load_config
        from runner.checkpoints.weights import load_weights

        config = load_config(checkpoint)
        config.update(config_changes | {"num_labels": 2})
        may_lack = is_in_the_head if head_order is None else None
        return load_weights(checkpoint, "AutoModelForQuestionAnswering", config, may_lack)

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return np.array([best_tokens(row)[1:] for row in logits])

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return -logits.log_softmax(1).gather(1, labels[:, None]).mean()

    @property
    def training_metric(self) -> Metric:
        """Its F1 is of each window's tokens against one answer, so it gets a name of its own."""
        return replace(self.quality_metrics[0], name="window_f1")

    def teacher_divergence(
        self, logits: Tensor, teacher: Tensor, temperature: float, inputs: Mapping[str, Tensor]
    ) -> Tensor:
        padding = inputs["attention_mask"][..., None] == 0
        ours, theirs = (
            x.masked_fill(padding, PADDING_LOGIT).transpose(1, 2) for x in (logits, teacher)
        )
        return super().teacher_divergence(ours, theirs, temperature, inputs)

    def sensitivity_terms(self, logits: Tensor) -> Tensor:
        """The squared change of these is about the divergence between two softened answers."""
        chances = (logits.detach() / 2).softmax(1)
        return chances.sqrt() * (logits - (chances * logits).sum(1, keepdim=True))

    def unit_labels(self) -> list[Any]:
        return [UNLABELLED if one.answers is None else one.answers for one in self.eval_units]

    def transfer_units(self, units: Sequence[Question], per_row: int) -> list[Question]:
        """Adds rows only to a small set, since each is as long as a real one."""
        seed = self.config.seed
        count = max(ENOUGH_ROWS - len(units), 0)
        generator = random.Random(f"{seed} transfer")
        made = [
            Question(made_up_question(one.text, generator), one.text, one.place, one.article)
            for one in sample(units, count, seed) * per_row
        ]
        return [question for question in made if question.identity not in self.held_out]
