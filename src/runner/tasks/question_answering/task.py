"""The span of a passage that answers a question, or none."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from runner.checkpoints.vision.description import numbered_labels
from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.batching import PADDING_LOGIT
from runner.data.requests import Requests
from runner.data.sampling import sample
from runner.data.tables import Place
from runner.plugins import UNLABELLED, Checkpoint, Engine, Example, Predictions, Scores, Serving
from runner.plugins.task import Tensor
from runner.records.result import Metrics
from runner.tasks.question_answering import metrics as answers
from runner.tasks.question_answering.reader import (
    Question,
    made_up_question,
    question_requests,
    read_questions,
)
from runner.tasks.tokenized import REQUIREMENTS, request_texts
from runner.tasks.windowed.task import Windowed
from runner.tasks.windowed.windows import Covered, cover

LONGEST_ANSWER = 30  # tokens
ENOUGH_ROWS = 4000  # questions to distil on. With fewer, algorithm.spans_per_row makes some up


class QuestionAnswering(Windowed):
    """Its logits are [row, token, (start, end)]."""

    export_task, architecture = "question-answering", "ForQuestionAnswering"
    output_names = ("start_logits", "end_logits")
    quality_metrics = answers.METRICS
    likeness_metric = answers.AGREEMENT
    unit_name = "questions"
    texts_per_row, throughput_batch_size = 2, 8
    prediction_columns = ("prediction", "score")
    usual_window, usual_length, usual_training_units = 384, 54, ENOUGH_ROWS
    # The distillation that fits in an hour loses more than a refit alone.
    search_recipes = ("refit_int8", "refit_mild_int8")
    serving = Serving("string", {"answer": "Ada", "start": 0, "end": 3}, REQUIREMENTS)

    def _find_head(self) -> list[str] | None:
        return numbered_labels(2) if self.recognises(self._checkpoint) else None

    def _read(self) -> tuple[list[Question], list[Question]]:
        train, evaluation = read_questions(self._config.data, self._reporter, self._config.seed)
        self.labels, self.needs_new_head = numbered_labels(2), self._head is None
        if self.needs_new_head:
            if not any(question.span for question in train):
                raise UserError(
                    "The model has no head for question answering, and the training questions have "
                    "no answers to train one on. Give answered training questions."
                )
            self._announce_new_head()
        self._may_abstain = any(one.answers == () for one in [*train, *evaluation])
        if self._may_abstain:
            self._reporter.note("Some questions have no answer, so the model may give none.")
        return train, evaluation

    def _load_window_tokenizer(self, lengths: Mapping[str, int]) -> None:
        super()._load_window_tokenizer(lengths)
        # A saved model is scored as it answers, whatever kind of questions the data has.
        saved = self._tokenizer.init_kwargs.get("may_abstain")
        if self._checkpoint.ir_folder and saved is not None:
            self._may_abstain = saved

    def _cover(self, units: Sequence[Question]) -> list[Covered]:
        passages, questions = [one.text for one in units], [one.question for one in units]
        return list(cover(self._tokenizer, passages, questions))

    def _texts_of(self, unit: Question) -> tuple[str, ...]:
        return unit.question, unit.text

    def _window_labels(self, unit: Question, covered: Covered) -> list[Any]:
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
            else (self._class_token(window.features),) * 2
            for window in covered.windows
        ]

    def _class_token(self, features: Mapping[str, list[int]]) -> int:
        ids, token = features["input_ids"], self._tokenizer.cls_token_id
        return ids.index(token) if token in ids else 0

    def load_network(self) -> Any:
        from runner.checkpoints.classifier import is_in_the_head
        from runner.checkpoints.pretrained import load_config, load_weights

        config = load_config(self._checkpoint)
        config.update(self._padding_config() | {"num_labels": 2, "problem_type": None})
        may_lack = is_in_the_head if self.needs_new_head else None
        return load_weights(self._checkpoint, "AutoModelForQuestionAnswering", config, may_lack)

    def has_labels(self, examples: Sequence[Example]) -> bool:
        if examples is self.eval_examples:  # an answer is scored even if the passage lacks it
            return any(one.answers is not None for one in self._eval_units)
        return super().has_labels(examples)

    def to_predictions(self, logits: np.ndarray) -> np.ndarray:
        return np.array([_best_span(row)[1:] for row in logits])

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return -logits.log_softmax(1).gather(1, labels[:, None]).mean()

    def measure(self, logits: np.ndarray, examples: Sequence[Example]) -> Metrics:
        """Its F1 is of each window's tokens against one answer, so it gets a name of its own."""
        found = dict(super().measure(logits, examples))
        return {"window_f1": found.pop("f1")} | found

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
        return [UNLABELLED if one.answers is None else one.answers for one in self._eval_units]

    def judge(self, logits: np.ndarray, baseline: np.ndarray, *, by_labels: bool) -> Predictions:
        units = self._eval_units
        chosen = [n for n, one in enumerate(units) if one.answers is not None or not by_labels]

        def texts(outputs: np.ndarray) -> np.ndarray:
            parts = self._by_unit(outputs)
            found = (
                units[n].text[slice(*self._answer(self._covered[n], parts[n])[:2])] for n in chosen
            )
            return np.array(list(map(answers.normalised, found)), object)

        numbers = {one.article: number for number, one in enumerate(units)}
        groups = np.array([numbers[units[n].article] for n in chosen])
        labels = np.array([answers.as_label(units[n].answers or ()) for n in chosen], object)
        return Predictions(texts(logits), texts(baseline), labels if by_labels else None, groups)

    def thresholded_scores(self, logits: np.ndarray, baseline: np.ndarray) -> Scores:
        """The softmax runs over a window's tokens."""
        lengths = [window.length for window in self.eval_examples]

        def centred(outputs: np.ndarray) -> np.ndarray:
            windows = (row[:length] for row, length in zip(outputs, lengths, strict=True))
            return np.concatenate([window - window.mean(0) for window in windows])

        return Scores("logits", centred(logits), centred(baseline), are_logits=True)

    def changed_rows(self, logits: np.ndarray, baseline: np.ndarray) -> list[dict[str, Any]]:
        found = self.judge(logits, baseline, by_labels=False)
        return [
            {"row": str(one.place), "question": one.question, "label": list(one.answers or ())}
            | {"baseline_prediction": before, "prediction": after}
            for one, before, after in zip(
                self._eval_units, found.baseline, found.model, strict=True
            )
            if before != after
        ]

    def _answer(self, covered: Covered, by_window: Iterable[np.ndarray]) -> tuple[int, int, float]:
        """Returns the characters of the best span in any window, and its chance in that window.

        For no answer, the span is empty.
        """
        best, nothing = (-np.inf, 0, 0, 0.0), (np.inf, 0, 0, 0.0)
        for window, logits in zip(covered.windows, by_window, strict=True):
            inner = logits[window.position :][: window.end - window.start]
            abstaining = logits[self._class_token(window.features)]
            whole = np.logaddexp.reduce(np.vstack([inner, abstaining])).sum()
            nothing = min(nothing, (abstaining.sum(), 0, 0, np.exp(abstaining.sum() - whole)))
            if len(inner) and (found := _best_span(inner))[0] > best[0]:
                offsets = covered.offsets[window.start :]
                best = (
                    found[0],
                    offsets[found[1], 0],
                    offsets[found[2], 1],
                    np.exp(found[0] - whole),
                )
        _, start, end, chance = nothing if self._may_abstain and nothing[0] > best[0] else best
        return int(start), int(end), float(chance)

    def transfer_examples(self, per_row: int) -> list[Example]:
        """Adds rows only to a small set, since each is as long as a real one."""
        units, seed = self._train_units, self._config.seed
        count = max(ENOUGH_ROWS - len(units), 0)
        generator = random.Random(f"{seed} transfer")
        made = [
            Question(made_up_question(one.text, generator), one.text, one.place, one.article)
            for one in sample(units, count, seed) * per_row
        ]
        made = [one for one in made if one.identity not in self._held_out]
        return self._examples(made, self._cover(made))

    def save_preprocessor(self, folder: Path) -> None:
        self._tokenizer.init_kwargs["may_abstain"] = self._may_abstain  # for a served model
        super().save_preprocessor(folder)

    @classmethod
    def for_serving(cls, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Self:
        task = cls.__new__(cls)
        task._checkpoint = checkpoint
        task._load_preprocessor({})
        if (saved := task._tokenizer.init_kwargs.get("may_abstain")) is None:  # from optimum-cli
            task._load_window_tokenizer({})
        task._may_abstain = bool(saved)
        return task

    def serve(self, engine: Engine, row: Sequence[Any]) -> dict[str, Any]:
        if len(texts := request_texts(row, 2)) != 2:
            raise UserError("Each row should be a question and a passage.")
        question = Question(texts[0], texts[1], Place("row", 1), "")
        ((_, covered, logits),) = self._infer(engine, [question], 1)
        start, end, _ = self._answer(covered, logits)
        return {"answer": question.text[start:end], "start": start, "end": end}

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        return question_requests(path, data)

    def predict(
        self, engine: Engine, rows: Sequence[Sequence[Any]], batch_size: int
    ) -> Iterator[Sequence[Any]]:
        questions = [Question(asked, text, Place("row", 1), "") for asked, text in rows]
        for question, covered, logits in self._infer(engine, questions, batch_size):
            start, end, chance = self._answer(covered, logits)
            yield question.text[start:end], chance


def _best_span(logits: np.ndarray) -> tuple[float, int, int]:
    """Returns the highest sum of a start's and an end's logit, and those two tokens."""
    ends = np.pad(logits[:, 1], (0, LONGEST_ANSWER - 1), constant_values=-np.inf)
    sums = logits[:, :1] + np.lib.stride_tricks.sliding_window_view(ends, LONGEST_ANSWER)
    start, further = divmod(int(sums.argmax()), LONGEST_ANSWER)
    return float(sums.max()), start, start + further
