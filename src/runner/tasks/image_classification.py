"""One class for an image."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from runner import digests
from runner.data.images import IMAGES, check_image, decode_image
from runner.data.media import MediaData, read_media, select
from runner.errors import UserError
from runner.models.checkpoint import Checkpoint
from runner.plugins import Example, Inputs
from runner.tasks.classification import Classification

SYNTHETIC_SIDE = 256


class ImageClassification(Classification):
    export_task = "image-classification"
    auto_class = "AutoModelForImageClassification"
    head_suffixes = ("ForImageClassification",)
    probe_lengths = (1, 2, 3)  # an image has no length, so these only vary the probes

    @classmethod
    def recognises(cls, checkpoint: Checkpoint) -> bool:
        from transformers.models.auto import modeling_auto

        return checkpoint.model_type in modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

    def _read(self) -> MediaData:
        config = self._config
        if config.data.max_length or config.benchmark.sequence_length:
            raise UserError(
                "Images have no length: the model's preprocessor sets their size. Leave "
                "data.max_length and benchmark.sequence_length unset."
            )
        media = read_media(IMAGES, config.data, config.seed, self._reporter)
        self._used = select(media, config.data, config.seed, self._reporter)
        self._items = {item.digest: item for item in self._used.train + self._used.evaluation}
        for item in self._items.values():
            check_image(item)
        return media

    def _prepare(self) -> None:
        from runner.models.classifier import load_preprocessor

        self._processor = load_preprocessor(self._checkpoint, "AutoImageProcessor")
        recipe = digests.of_values(
            self._processor.to_json_string(),
            digests.of_code("runner.data.images", __name__),
            [version(name) for name in ("pillow", "torchvision")],
        )
        self.train_examples, self.eval_examples = (
            [Example([item.digest, recipe], 1, self._class_of(item)) for item in items]
            for items in (self._used.train, self._used.evaluation)
        )

    def save_preprocessor(self, folder: Path) -> None:
        self._processor.save_pretrained(folder)

    def collate(self, examples: Sequence[Example]) -> Inputs:
        return self._pixels([decode_image(self._items[row.features[0]]) for row in examples])

    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        from PIL import Image

        # Smooth blobs of colour: nearer to a photograph than noise is.
        coarse = np.random.default_rng([batch_size, length]).integers(
            0, 256, (batch_size, 8, 8, 3), dtype=np.uint8
        )
        size = (SYNTHETIC_SIDE, SYNTHETIC_SIDE)
        return self._pixels([Image.fromarray(pixels).resize(size) for pixels in coarse])

    def _pixels(self, images: Sequence[object]) -> Inputs:
        pixels = self._processor(list(images), return_tensors="pt")["pixel_values"]
        return {"pixel_values": pixels.float().contiguous().numpy()}
