"""A corpus and its queries, as one embedder or reranker takes them."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from runner.core import digests
from runner.data.tokens import TokenizedRows
from runner.plugins import Example, TaskModel
from runner.tasks.retrieval.predictor import RetrievalPredictor

if TYPE_CHECKING:
    from runner.tasks.retrieval.task import RetrievalTask

TIMED_SAMPLE = 2000  # rows from which the timed ones are chosen


class RetrievalModel(TaskModel):
    task: "RetrievalTask"
    predictor: RetrievalPredictor

    @abstractmethod
    def _evaluation_rows(self) -> TokenizedRows: ...

    @abstractmethod
    def _training_rows(self) -> TokenizedRows: ...

    @cached_property
    def eval_examples(self) -> Sequence[Example]:
        rows = self._evaluation_rows()
        if rows.cut:
            self.task.reporter.note(
                f"Scoring runs the model on {len(rows):,} inputs, of which {rows.cut:,} are cut to "
                f"{self.predictor.max_length} tokens."
            )
        return rows

    @cached_property
    def train_examples(self) -> Sequence[Example]:
        return self._training_rows() if self.task.training_documents else []

    def transfer_digest(self) -> str:
        task = self.task
        documents = [[document.title, document.text] for document in task.training_documents]
        return digests.of_values(documents, sorted(task.unseen), task.stray_words)
