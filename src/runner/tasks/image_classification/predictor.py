"""Gives an image its class."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from runner.checkpoints.pretrained import load_preprocessor
from runner.checkpoints.vision.description import SOURCES, Description
from runner.config import DataConfig
from runner.core.errors import UserError
from runner.data.media import Item
from runner.data.requests import Requests, file_requests
from runner.plugins import Checkpoint, Example, Inputs
from runner.runtime.predictor import PredictorOptions, Serving
from runner.runtime.rows import file_of
from runner.tasks.image_classification.file_processor import FileProcessor
from runner.tasks.image_classification.reader import IMAGES, check_image, decode_image, item_of
from runner.tasks.image_classification.transforms import LibraryPreprocessor
from runner.tasks.supervised.predictor import SERVED_CLASS, SERVED_NAMES, ClassPredictor

SYNTHETIC_SIDE = 256


class ImageClassifier(ClassPredictor):
    export_task = "image-classification"
    probe_lengths = (1, 2, 3)  # an image has no length, so these only vary the probes
    length_unit = None
    throughput_batch_size = 8
    serving = Serving("binary", SERVED_CLASS, ("pillow",), SERVED_NAMES, "classifier")

    def __init__(self, checkpoint: Checkpoint, options: PredictorOptions) -> None:
        super().__init__(checkpoint, options)
        channels = checkpoint.config.get("num_channels", 3)
        if channels not in (1, 3):
            raise UserError(
                f"{checkpoint.name} takes images of {channels} channels. Only models for "
                "greyscale or RGB images are supported."
            )
        self._mode = "L" if channels == 1 else "RGB"
        if checkpoint.model_type in SOURCES:
            self.preprocessor: Any = LibraryPreprocessor(Description.from_json(checkpoint.config))
        elif self.origin and FileProcessor.can_read(checkpoint.folder):
            self.preprocessor = FileProcessor(checkpoint.folder)
        else:
            self.preprocessor = load_preprocessor(checkpoint, "AutoImageProcessor")
            if channels == 1:
                _use_one_channel(self.preprocessor)

    def read_row(self, row: Any) -> Item:
        return item_of(row) if isinstance(row, Image.Image) else file_of(row)

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        return file_requests(path, data, IMAGES)

    def encode(self, rows: Sequence[Item]) -> list[Example]:
        for item in rows:
            check_image(item)
        return [Example(None, 1, source=item) for item in rows]

    def collate(self, examples: Sequence[Example]) -> Inputs:
        return self._pixels(decode_image(example.source) for example in examples)

    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        # Smooth blobs of colour are nearer to a photograph than noise is.
        generator = np.random.default_rng([batch_size, length])
        coarse = generator.integers(0, 256, (batch_size, 8, 8, 3), dtype=np.uint8)
        size = (SYNTHETIC_SIDE, SYNTHETIC_SIDE)
        return self._pixels(Image.fromarray(pixels).resize(size) for pixels in coarse)

    def _pixels(self, images: Iterable[Image.Image]) -> Inputs:
        arrays = []
        for image in images:  # one at a time, since a batch of photographs can take gigabytes
            prepared = self.preprocessor([image.convert(self._mode)], return_tensors="np")
            arrays.append(prepared["pixel_values"])
        return {"pixel_values": np.ascontiguousarray(np.concatenate(arrays), np.float32)}

    def save(self, folder: Path) -> None:
        self.preprocessor.save_pretrained(folder)


def _use_one_channel(processor: Any) -> None:
    """Corrects a processor that was saved with its RGB defaults."""
    if getattr(processor, "do_convert_rgb", None):
        processor.do_convert_rgb = False
    for name in ("image_mean", "image_std"):
        if (values := np.asarray(getattr(processor, name, None))).size > 1:
            setattr(processor, name, (float(values.mean()),))
