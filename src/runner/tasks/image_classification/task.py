"""Classifies images from class folders or a hub set."""

from pathlib import Path

from runner.checkpoints import students
from runner.core.errors import UserError
from runner.data.media import MediaData
from runner.plugins import Checkpoint, Recipes, Route, Scoring
from runner.tasks.image_classification.predictor import ImageClassifier
from runner.tasks.image_classification.reader import IMAGES
from runner.tasks.supervised.media import MediaTask
from runner.tasks.supervised.wording import ClassifierWording

# An image is so long a row that a search has time to train only a small student on it.
ROUTES = (
    Route(merges=True, distils=False),
    Route(
        student=True,
        prunes=False,
        starts_untrained=False,
        settings=("train.batch_size=8", "train.learning_rate=3e-5"),
    ),
)


class ImageClassification(MediaTask):
    predictor_class = ImageClassifier
    auto_class = "AutoModelForImageClassification"
    kind = IMAGES
    decoding_libraries = ("pillow",)
    recipes = Recipes(routes=ROUTES)
    scoring = Scoring(tuning_rows=500)
    wording = ClassifierWording(Path(__file__).with_name("snippet.py.jinja"))

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        if checkpoint.state_dict:
            return True
        from transformers.models.auto import modeling_auto

        return checkpoint.model_type in modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

    @classmethod
    def default_student(cls, baseline: Checkpoint) -> str | None:
        return students.for_images(baseline)

    def _read(self) -> MediaData:
        if self.config.lengths:
            raise UserError(
                "Images have no length: the model's preprocessor sets their size. Leave "
                "data.max_length and benchmark.sequence_length unset."
            )
        return super()._read()

    def expect_training_rows(self, count: int) -> None:
        self._train_limit = min(count, self._train_limit or count)
