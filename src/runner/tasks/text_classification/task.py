"""Classifies the texts of a table."""

from collections.abc import Sequence
from pathlib import Path

from runner.checkpoints import heads
from runner.core.errors import OtherTaskError, UserError
from runner.data.other_tasks import DECIMAL
from runner.data.text import TextData
from runner.tasks.supervised.classification import Classification
from runner.tasks.supervised.text import TextTask
from runner.tasks.supervised.wording import ClassifierWording
from runner.tasks.text_classification.predictor import TextClassifier

AS_ZERO_SHOT = (
    "To classify them by the names of your classes, say model.task=zero_shot_classification "
    "'data.classes=[billing,delivery]'."
)


class TextClassification(TextTask, Classification):
    predictor_class = TextClassifier
    wording = ClassifierWording(Path(__file__).with_name("snippet.py.jinja"))

    def _read(self) -> TextData:
        name, config = self._baseline.name, self.config
        if config.data.classes is not None:
            raise OtherTaskError("zero_shot_classification", "data.classes names the classes.")
        data = super()._read()
        is_nli = heads.entailment_output(self._baseline) is not None
        if is_nli and len(data.evaluation[0].texts) == 1 and not config.model.task:
            fact = f"{name} is an NLI model, which takes pairs, and the rows are single texts."
            labels = {row.label for row in (*data.train, *data.evaluation)} - {None}
            if not labels:
                raise UserError(f"{fact} {AS_ZERO_SHOT}")
            self.reporter.warn(f"{fact} {AS_ZERO_SHOT}", "nli_without_classes")
        return data

    def _two_classes(self, found: set[str], names: Sequence[str]) -> list[str] | None:
        is_graded = len(found) > 2 and all(map(DECIMAL.fullmatch, found))
        is_unlabelled = not found and self.config.model.task is None
        if (is_graded or is_unlabelled) and not self.config.data.class_map and not names:
            evidence = f"{self._baseline.name} has one output, and the data has no two classes."
            raise OtherTaskError("text_regression", evidence)
        return super()._two_classes(found, names)
