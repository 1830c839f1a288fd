"""Compares two readers by the texts of their answers."""

from typing import TYPE_CHECKING, Any

import numpy as np

from runner.plugins import Comparison, Predictions, Scores
from runner.tasks.question_answering import metrics
from runner.tasks.windowed.model import WindowedModel
from runner.tasks.windowed.predictor import by_row

if TYPE_CHECKING:
    from runner.tasks.question_answering.task import QuestionAnswering


class AnswerComparison(Comparison):
    task: "QuestionAnswering"
    model: WindowedModel
    baseline: WindowedModel

    def predictions(self, *, by_labels: bool) -> Predictions:
        questions = self.task.eval_units
        chosen = [n for n, one in enumerate(questions) if one.answers is not None or not by_labels]
        articles = {question.article: number for number, question in enumerate(questions)}
        groups = np.array([articles[questions[number].article] for number in chosen])
        labels = None
        if by_labels:
            labels = np.array(
                [metrics.as_label(questions[number].answers) for number in chosen], object
            )
        answers = self._answers(self.model, self.logits)
        baseline_answers = self._answers(self.baseline, self.baseline_logits)
        return Predictions(answers[chosen], baseline_answers[chosen], labels, groups)

    def _answers(self, model: Any, logits: np.ndarray) -> np.ndarray:
        answers = []
        for question, covered, own_logits in zip(
            self.task.eval_units, model.covered, by_row(logits, model.covered), strict=True
        ):
            span = model.predictor.best_span(covered, own_logits)
            answers.append(metrics.normalised(question.text[span.start : span.end]))
        return np.array(answers, object)

    def thresholded_scores(self) -> Scores:
        """The softmax runs over a window's tokens."""
        lengths = [window.length for window in self.model.eval_examples]

        def centred(logits: np.ndarray) -> np.ndarray:
            windows = (row[:length] for row, length in zip(logits, lengths, strict=True))
            return np.concatenate([window - window.mean(0) for window in windows])

        return Scores(
            "logits", centred(self.logits), centred(self.baseline_logits), are_logits=True
        )

    def changed_rows(self) -> list[dict[str, Any]]:
        found = self.predictions(by_labels=False)
        changed = []
        for question, before, after in zip(
            self.task.eval_units, found.baseline, found.model, strict=True
        ):
            if before != after:
                row = {
                    "row": str(question.place),
                    "question": question.question,
                    "label": list(question.answers or ()),
                    "baseline_prediction": before,
                    "prediction": after,
                }
                changed.append(row)
        return changed
