"""One class for a text or a pair of texts."""

from collections.abc import Sequence

from runner.core.errors import OtherTaskError
from runner.data.other_tasks import DECIMAL
from runner.plugins import Serving
from runner.tasks.supervised.classification import ANSWER, Classification
from runner.tasks.supervised.text import TextTask
from runner.tasks.tokenized import REQUIREMENTS


class TextClassification(TextTask, Classification):
    serving = Serving("string", ANSWER, REQUIREMENTS)

    def _two_classes(self, found: set[str], names: Sequence[str]) -> list[str] | None:
        is_graded = len(found) > 2 and all(map(DECIMAL.fullmatch, found))
        is_unlabelled = not found and self._config.model.task is None
        if (is_graded or is_unlabelled) and not self._config.data.class_map and not names:
            evidence = f"{self._checkpoint.name} has one output, and the data has no two classes."
            raise OtherTaskError("text_regression", evidence)
        return super()._two_classes(found, names)
