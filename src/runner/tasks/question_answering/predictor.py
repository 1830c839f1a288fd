"""Finds the span of a passage that answers a question."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runner.config import DataConfig
from runner.data.requests import Requests
from runner.data.tables import Place
from runner.plugins import Checkpoint, Engine
from runner.runtime.predictor import Answer, PredictorOptions, Serving
from runner.runtime.text_predictor import REQUIREMENTS
from runner.tasks.question_answering.reader import PASSAGE, QUESTION, Question, question_requests
from runner.tasks.windowed.predictor import WindowedPredictor
from runner.tasks.windowed.windows import Covered, cover

LONGEST_ANSWER = 30  # tokens
SERVED = {"answer": "Ada", "start": 0, "end": 3}


class Span(NamedTuple):
    logit: float  # its start's and its end's together
    start: int  # in characters. For no answer, the span is empty
    end: int
    chance: float  # within its window


class Reader(WindowedPredictor):
    """Its logits are [window, token, (start, end)]."""

    export_task = "question-answering"
    output_names = ("start_logits", "end_logits")
    columns = ("prediction", "score")
    text_columns = (QUESTION, PASSAGE)
    text_counts = (2,)
    throughput_batch_size = 8
    usual_window = 384
    serving = Serving("string", SERVED, REQUIREMENTS, renamed={"answer": "prediction"})

    def __init__(self, checkpoint: Checkpoint, options: PredictorOptions) -> None:
        super().__init__(checkpoint, options)
        # Whether it may give no answer. None: no job has decided that for this model.
        self.may_abstain: bool | None = None
        if checkpoint.ir_folder:
            self.may_abstain = self.tokenizer.init_kwargs.get("may_abstain")

    def read_row(self, row: Any) -> Question:
        question, passage = super().read_row(row)
        return Question(question, passage, Place("row", 1), "")

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        return question_requests(path, data)

    def cover(self, rows: Sequence[Question]) -> list[Covered]:
        passages = [row.text for row in rows]
        return list(cover(self.tokenizer, passages, [row.question for row in rows]))

    def answer(self, engine: Engine, rows: Sequence[Question], batch_size: int) -> Iterator[Answer]:
        covered = self.cover(rows)
        logits = self.logits_by_row(engine, covered, batch_size)
        for row, windows, own_logits in zip(rows, covered, logits, strict=True):
            _, start, end, chance = self.best_span(windows, own_logits)
            yield {"prediction": row.text[start:end], "score": chance, "start": start, "end": end}

    def best_span(self, covered: Covered, by_window: Iterable[np.ndarray]) -> Span:
        """Returns the best span in any window."""
        best = Span(-np.inf, 0, 0, 0.0)
        no_answer = Span(np.inf, 0, 0, 0.0)  # it goes by the window that is surest of an answer
        for window, logits in zip(covered.windows, by_window, strict=True):
            inner = logits[window.position :][: window.end - window.start]
            abstaining = logits[self.class_token(window.features)]
            total = np.logaddexp.reduce(np.vstack([inner, abstaining])).sum()
            no_answer = min(
                no_answer, Span(abstaining.sum(), 0, 0, float(np.exp(abstaining.sum() - total)))
            )
            if not len(inner):
                continue
            logit, first, last = best_tokens(inner)
            if logit > best.logit:
                offsets = covered.offsets[window.start :]
                best = Span(
                    logit,
                    int(offsets[first, 0]),
                    int(offsets[last, 1]),
                    float(np.exp(logit - total)),
                )
        return no_answer if self.may_abstain and no_answer.logit > best.logit else best

    def class_token(self, features: Mapping[str, list[int]]) -> int:
        """Returns the place at which the model points for no answer."""
        ids, token = features["input_ids"], self.tokenizer.cls_token_id
        return ids.index(token) if token in ids else 0

    def save(self, folder: Path) -> None:
        self.tokenizer.init_kwargs["may_abstain"] = bool(self.may_abstain)
        super().save(folder)


def best_tokens(logits: np.ndarray) -> tuple[float, int, int]:
    """Returns the highest sum of a start's and an end's logit, and those two tokens."""
    ends = np.pad(logits[:, 1], (0, LONGEST_ANSWER - 1), constant_values=-np.inf)
    sums = logits[:, :1] + np.lib.stride_tricks.sliding_window_view(ends, LONGEST_ANSWER)
    start, further = divmod(int(sums.argmax()), LONGEST_ANSWER)
    return float(sums.max()), start, start + further
