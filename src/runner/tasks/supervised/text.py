"""What the tasks share whose rows are a text or a pair of texts."""

from collections.abc import Collection, Sequence, Set
from functools import cached_property
from typing import Any, ClassVar

from runner.checkpoints import heads, students
from runner.core import digests
from runner.core.errors import OtherTaskError
from runner.data.retrieval.folder import is_search_folder
from runner.data.sampling import sample
from runner.data.spans import draw_spans
from runner.data.text import Row, RowReader, TextData, identity, read_text_data, row_key
from runner.data.unlabelled import read_unlabelled
from runner.plugins import Checkpoint, Example
from runner.runtime.text_predictor import TextPredictor
from runner.tasks.source_check import check_in_transformers, rows_to_check
from runner.tasks.supervised.model import Head, SupervisedModel
from runner.tasks.supervised.task import SINGLE_LABEL, Supervised, declared_problem_type


class TextModel(SupervisedModel):
    task: "TextTask"
    predictor: TextPredictor

    def __init__(self, task: "TextTask", checkpoint: Checkpoint, head: Head) -> None:
        super().__init__(task, checkpoint, head)
        self.texts_per_row = len(task.eval_rows[0].texts)
        self._evaluation = self._examples(task.eval_rows, "evaluation")

    @cached_property
    def train_examples(self) -> Sequence[Example]:
        return self._examples(self.task.train_rows, "training")

    @property
    def eval_examples(self) -> Sequence[Example]:
        return self._evaluation

    def _examples(self, rows: Sequence[Row], use: str) -> Sequence[Example]:
        labels = list(map(self.task.label_of, rows))
        examples = self.predictor.tokenize([row.texts for row in rows], labels)
        if rows:
            cut = f"{examples.cut} of {len(rows)} {use} rows"
            self.task.reporter.note(f"{cut} are cut to {self.predictor.max_length} tokens.")
        return examples

    def config_changes(self) -> dict[str, Any]:
        return super().config_changes() | self.predictor.padding_config()

    def transfer_examples(self, per_row: int) -> list[Example]:
        return self.transfer_examples_without((), per_row)

    def transfer_examples_without(self, rows: Collection[int], per_row: int) -> list[Example]:
        task, left_out = self.task, set(rows)
        texts = [one for place, one in enumerate(task.train_texts) if place not in left_out]
        excluded = task.held_out | {identity(task.train_texts[place]) for place in left_out}
        spans = draw_spans(texts, per_row, excluded, task.config.seed)
        return list(self.predictor.encode([*spans, *task.unlabelled]))

    def transfer_digest(self) -> str:
        task = self.task
        return digests.of_values(task.train_texts, sorted(task.held_out), task.unlabelled)

    def check_source(self) -> None:
        task = self.task
        chosen = rows_to_check([len("".join(row.texts)) for row in task.eval_rows])
        rows = [task.eval_rows[number].texts for number in chosen]
        examples = [self.eval_examples[number] for number in chosen]
        check_in_transformers(
            self, task.auto_class, rows, examples, self.predictor.max_length, task.reporter
        )


class TextTask(Supervised):
    auto_class = "AutoModelForSequenceClassification"
    model_class: ClassVar[type[SupervisedModel]] = TextModel
    extra_keys: ClassVar[tuple[str, ...]] = ("data.unlabelled",)
    reader: ClassVar[type[RowReader]] = RowReader
    eval_rows: Sequence[Row]

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        kind = declared_problem_type(checkpoint) or SINGLE_LABEL
        return kind == cls.problem_type and cls.takes_checkpoint(checkpoint)

    @classmethod
    def takes_checkpoint(cls, checkpoint: Checkpoint) -> bool:
        return heads.can_classify_text(checkpoint)

    @classmethod
    def default_student(cls, baseline: Checkpoint) -> str | None:
        return students.for_text(baseline)

    def _read(self) -> TextData:
        config = self.config
        if is_search_folder(config.data):
            raise OtherTaskError(
                "reranking" if self._head_names else "text_embedding",
                f"{config.data.path} has a corpus to search.",
            )
        reader = self.reader(config.data, self.reporter, self._head_names or ())
        data = read_text_data(reader, config.seed)
        self.train_rows = sample(data.train, config.data.max_train, config.seed)
        self.eval_rows = sample(data.evaluation, config.data.max_eval, config.seed)
        self.train_texts = [row.texts for row in self.train_rows]
        self.held_out = {row.identity for row in data.evaluation}
        known = self.held_out | {row.identity for row in data.train}
        self.unlabelled = read_unlabelled(
            config, len(data.evaluation[0].texts), known, self.reporter
        )
        return data

    def describe_row(self, number: int) -> dict[str, Any]:
        row = self.eval_rows[number]
        return {"row": str(row.place)} | dict(zip(("text", "text_pair"), row.texts, strict=False))

    def row_keys(self, *, with_evaluation: bool = False) -> set[int]:
        identities = set(map(identity, [*self.train_texts, *self.unlabelled]))
        if with_evaluation:
            identities |= self.held_out
        return set(map(row_key, identities))

    def leave_out(self, keys: Set[int]) -> bool:
        rows = [row for row in self.eval_rows if row_key(row.identity) not in keys]
        self.eval_rows = rows or self.eval_rows
        return bool(rows)
