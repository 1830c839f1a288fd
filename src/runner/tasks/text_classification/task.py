"""Classifies the texts of a table."""

from collections.abc import Sequence
from pathlib import Path

from runner.core.errors import OtherTaskError
from runner.data.other_tasks import DECIMAL
from runner.plugins import Wording
from runner.tasks.supervised.classification import Classification
from runner.tasks.supervised.text import TextTask
from runner.tasks.text_classification.predictor import TextClassifier


class TextClassification(TextTask, Classification):
    predictor_class = TextClassifier
    wording = Wording(Path(__file__).with_name("snippet.py.jinja"))

    def _two_classes(self, found: set[str], names: Sequence[str]) -> list[str] | None:
        is_graded = len(found) > 2 and all(map(DECIMAL.fullmatch, found))
        is_unlabelled = not found and self.config.model.task is None
        if (is_graded or is_unlabelled) and not self.config.data.class_map and not names:
            evidence = f"{self._baseline.name} has one output, and the data has no two classes."
            raise OtherTaskError("text_regression", evidence)
        return super()._two_classes(found, names)
