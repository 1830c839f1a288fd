"""Finds the entities in a text, or gives each of a list of words its tag."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.requests import Requests
from runner.data.tables import Place
from runner.plugins import Engine
from runner.runtime.predictor import Answer, Serving
from runner.runtime.rows import cells_of
from runner.runtime.text_predictor import REQUIREMENTS
from runner.tasks.supervised.predictor import NamedOutputs
from runner.tasks.token_classification import entities
from runner.tasks.token_classification.reader.sentences import Sentence, sentence_requests
from runner.tasks.token_classification.tagset import Tagset
from runner.tasks.token_classification.word_tags import word_codes
from runner.tasks.windowed.predictor import WindowedPredictor
from runner.tasks.windowed.windows import Covered, cover

SERVED = {"entities": [{"type": "PER", "text": "Ada", "start": 0, "end": 3}]}
PLACE = Place("row", 1)


class Tagger(WindowedPredictor, NamedOutputs):
    export_task = "token-classification"
    text_columns = (("tokens", "words", "text", "sentence"),)
    text_counts = (1,)
    serving = Serving("string", SERVED, REQUIREMENTS, renamed={"entities": "prediction"})

    @cached_property
    def tagset(self) -> Tagset:
        return Tagset(self.labels)

    def read_row(self, row: Any) -> Sentence:
        """A text gets its entities, and a list of words an IOB2 tag for each."""
        if isinstance(row, Mapping) and len(cells := cells_of(row, self.text_columns)) == 1:
            row = cells[0]
        if isinstance(row, str):
            return Sentence.of_text(row, PLACE)
        is_list = isinstance(row, list | tuple | np.ndarray)
        if is_list and all(isinstance(word, str) for word in row):
            return Sentence.of_words(list(row), PLACE)
        raise UserError(f"Each row should be one text, or a list of words. One is {row!r:.80}.")

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        return sentence_requests(path, data)

    def cover(self, rows: Sequence[Sentence]) -> list[Covered]:
        words = [sentence.spans if sentence.is_split else None for sentence in rows]
        return list(cover(self.tokenizer, [sentence.text for sentence in rows], words=words))

    def answer(self, engine: Engine, rows: Sequence[Sentence], batch_size: int) -> Iterator[Answer]:
        covered = self.cover(rows)
        logits = self.logits_by_row(engine, covered, batch_size)
        for sentence, windows, own_logits in zip(rows, covered, logits, strict=True):
            codes = word_codes(sentence, windows, self.tagset.codes_of(own_logits))
            keys = entities.entity_keys(codes, np.zeros(len(codes)))
            if sentence.is_split:
                yield {"prediction": self.tagset.tags_of(keys)}
            else:
                yield {"prediction": self.tagset.entities_of(sentence, keys)}
