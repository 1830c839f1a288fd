"""A tagger's or a reader's windows, with their labels."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runner.core import digests
from runner.plugins import Checkpoint, Example, TaskModel
from runner.tasks.source_check import check_in_transformers, rows_to_check
from runner.tasks.windowed.predictor import WindowedPredictor, examples_of
from runner.tasks.windowed.windows import Covered

if TYPE_CHECKING:
    from runner.tasks.windowed.task import Windowed


class WindowedModel(TaskModel):
    task: "Windowed"
    predictor: WindowedPredictor

    def __init__(
        self,
        task: "Windowed",
        checkpoint: Checkpoint,
        predictor: WindowedPredictor,
        head_order: list[int] | None,
    ) -> None:
        """Label n is the checkpoint's output `head_order[n]`. None: it has no such head."""
        super().__init__(task, checkpoint, predictor)
        self.needs_new_head = head_order is None
        self.texts_per_row = max(predictor.text_counts)
        self.covered = predictor.cover(task.eval_units)
        self._head_order = head_order

    @cached_property
    def train_examples(self) -> Sequence[Example]:
        return self._examples(self.task.train_units)

    @cached_property
    def eval_examples(self) -> Sequence[Example]:
        return self._examples(self.task.eval_units, self.covered)

    def _examples(self, units: Sequence[Any], covered: Sequence[Covered] = ()) -> list[Example]:
        examples = []
        for unit, windows in zip(units, covered or self.predictor.cover(units), strict=True):
            labels = self.task.window_labels(unit, windows, self.predictor)
            for example, label in zip(examples_of([windows]), labels, strict=True):
                examples.append(replace(example, label=label))
        return examples

    def load_network(self) -> Any:
        changes = self.predictor.padding_config() | {"problem_type": None}
        return self.task.load_network(self.checkpoint, changes, self._head_order)

    def transfer_examples(self, per_row: int) -> list[Example]:
        return self.transfer_examples_without((), per_row)

    def transfer_examples_without(self, rows: Collection[int], per_row: int) -> list[Example]:
        units = self.task.train_units
        if rows:
            covered = self.predictor.cover(units)
            owners = [number for number, own in enumerate(covered) for _ in own.windows]
            left_out = {owners[row] for row in rows}
            units = [unit for number, unit in enumerate(units) if number not in left_out]
        return self._examples(self.task.transfer_units(units, per_row))

    def transfer_digest(self) -> str:
        task = self.task
        texts = [[unit.text for unit in part] for part in (task.train_units, task.unlabelled_units)]
        return digests.of_values(texts, sorted(task.held_out))

    def check_source(self) -> None:
        task = self.task
        pairs = zip(task.eval_units, self.covered, strict=True)
        whole = [unit for unit, covered in pairs if covered.is_whole]
        units = [whole[number] for number in rows_to_check([len(unit.text) for unit in whole])]
        rows = list(map(task.texts_of, units))
        auto_class, limit = f"AutoModel{task.architecture}", self.predictor.max_length
        check_in_transformers(self, auto_class, rows, self._examples(units), limit, task.reporter)
