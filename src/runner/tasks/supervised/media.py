"""What the tasks share whose rows are files: images and clips."""

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Any, ClassVar

from runner.core import digests
from runner.data.media import Item, Kind, MediaData, read_media, select_evaluation, select_training
from runner.plugins import Checkpoint, Example
from runner.tasks.supervised.classification import Classification
from runner.tasks.supervised.model import Head, SupervisedModel


class MediaModel(SupervisedModel):
    task: "MediaTask"
    predictor: Any  # one with a `preprocessor` of transformers' kind

    def __init__(self, task: "MediaTask", checkpoint: Checkpoint, head: Head) -> None:
        super().__init__(task, checkpoint, head)
        steps = self.predictor.preprocessor.to_json_string()
        libraries = list(map(version, task.decoding_libraries))
        self._preprocessing = digests.of_values(steps, digests.of_code(self.predictor), libraries)
        self._evaluation = self._examples(task.eval_rows, "evaluation")

    @cached_property
    def train_examples(self) -> Sequence[Example]:
        return self._examples(self.task.train_rows, "training")

    @property
    def eval_examples(self) -> Sequence[Example]:
        return self._evaluation

    def _examples(self, items: Sequence[Item], use: str) -> list[Example]:
        """A file is decoded only when it is needed, so its digest stands for its features."""
        examples = []
        for item, example in zip(items, self.predictor.encode(items), strict=True):
            features = [item.digest, self._preprocessing, example.length]
            examples.append(replace(example, features=features, label=self.task.label_of(item)))
        return examples


class MediaTask(Classification):
    model_class: ClassVar[type[SupervisedModel]] = MediaModel
    kind: ClassVar[Kind]
    decoding_libraries: ClassVar[tuple[str, ...]]  # whose versions shape the model's inputs
    eval_rows: Sequence[Item]

    def _read(self) -> MediaData:
        data, seed = self.config.data, self.config.seed
        self._media = read_media(self.kind, data, seed, self.reporter)
        self._train_limit = data.max_train
        self.eval_rows = select_evaluation(self._media, data, seed, self.reporter)
        return self._media

    @cached_property
    def train_rows(self) -> list[Item]:
        """Are chosen on first use, so that calibration reads only 300 of ImageNet's files."""
        held_out = list(self.eval_rows)
        return select_training(
            self._media, held_out, self._train_limit, self.config.seed, self.reporter
        )

    def describe_row(self, number: int) -> dict[str, Any]:
        return {"row": self.eval_rows[number].place}

    def row_keys(self, *, with_evaluation: bool = False) -> set[int]:
        items = [*self.train_rows, *self.eval_rows] if with_evaluation else self.train_rows
        return {item.key for item in items}

    def leave_out(self, keys: Set[int]) -> bool:
        items = [item for item in self.eval_rows if item.key not in keys]
        self.eval_rows = items or self.eval_rows
        return bool(items)
