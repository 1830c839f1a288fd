"""One class for an image."""

from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from runner.checkpoints import students
from runner.checkpoints.vision.description import SOURCES, Description
from runner.config import DataConfig
from runner.core import digests
from runner.core.errors import UserError
from runner.data.batching import Stream, chunks
from runner.data.media import (
    Item,
    MediaData,
    read_media,
    request_item,
    select_evaluation,
    select_training,
)
from runner.data.requests import Requests, file_requests
from runner.plugins import Checkpoint, Engine, Example, Inputs, Serving
from runner.tasks.image_classification.reader import IMAGES, check_image, decode_image
from runner.tasks.supervised.classification import ANSWER, Classification

SYNTHETIC_SIDE = 256


class ImageClassification(Classification):
    export_task = "image-classification"
    auto_class = "AutoModelForImageClassification"
    probe_lengths = (1, 2, 3)  # an image has no length, so these only vary the probes
    length_unit = None
    throughput_batch_size = 8
    student_recipe = "image_student_int8"
    serving = Serving("binary", ANSWER, ("pillow", "timm", "torchvision"))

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
        config = self._config
        if config.data.max_length or config.benchmark.sequence_length:
            raise UserError(
                "Images have no length: the model's preprocessor sets their size. Leave "
                "data.max_length and benchmark.sequence_length unset."
            )
        self._media = read_media(IMAGES, config.data, config.seed, self._reporter)
        self._items: dict[str, Item] = {}
        self._train_limit = config.data.max_train
        self._evaluation = self._admit(
            select_evaluation(self._media, config.data, config.seed, self._reporter)
        )
        return self._media

    def _load_preprocessor(self, lengths: Mapping[str, int]) -> None:
        from runner.checkpoints.pretrained import load_preprocessor
        from runner.checkpoints.vision.classifier import Preprocessor

        checkpoint, self._mode = self._checkpoint, "RGB"
        if checkpoint.model_type in SOURCES:
            self._processor: Any = Preprocessor(Description.from_json(checkpoint.config))
            return
        self._processor = load_preprocessor(checkpoint, "AutoImageProcessor")
        if (channels := checkpoint.config.get("num_channels", 3)) == 1:
            self._mode = "L"
            _use_one_channel(self._processor)
        elif channels != 3:
            raise UserError(
                f"{checkpoint.name} takes images of {channels} channels. Only models for "
                "greyscale or RGB images are supported."
            )

    def _make_examples(self) -> None:
        steps = self._processor.to_json_string()
        self._recipe = digests.of_values(steps, digests.of_code(self), version("pillow"))
        self.eval_examples = self._examples(self._evaluation)
        vars(self).pop("train_examples", None)

    def expect_training_rows(self, count: int) -> None:
        self._train_limit = min(count, self._train_limit or count)

    def for_checkpoint(self, checkpoint: Checkpoint) -> Self:
        _ = self._training  # chosen once, for both
        return super().for_checkpoint(checkpoint)

    def leave_out_rows_of(self, other: Self) -> None:
        """Goes by the files, so that `for_checkpoint` then gives the same rows."""
        seen = {item.digest for item in [*other._training, *other._evaluation]}
        self._evaluation = [item for item in self._evaluation if item.digest not in seen]
        self.eval_examples = self._examples(self._evaluation)

    def training_keys(self) -> set[int]:
        return {item.key for item in self._training}

    def leave_out(self, keys: Set[int]) -> bool:
        if items := [item for item in self._evaluation if item.key not in keys]:
            self._evaluation, self.eval_examples = items, self._examples(items)
        return bool(items)

    @cached_property
    def train_examples(self) -> Sequence[Example]:  # type: ignore[override]
        """Are made on first use, so that calibration reads 300 of ImageNet's files and not all."""
        return self._examples(self._training)

    @cached_property
    def _training(self) -> list[Item]:
        limit, seed = self._train_limit, self._config.seed
        return self._admit(
            select_training(self._media, self._evaluation, limit, seed, self._reporter)
        )

    def _admit(self, items: list[Item]) -> list[Item]:
        for item in items:
            check_image(item)
            self._items[item.digest] = item
        return items

    def _examples(self, items: Sequence[Item]) -> list[Example]:
        return [Example([item.digest, self._recipe], 1, self._label_of(item)) for item in items]

    def save_preprocessor(self, folder: Path) -> None:
        self._processor.save_pretrained(folder)

    def collate(self, examples: Sequence[Example]) -> Inputs:
        return self._pixels(decode_image(self._items[row.features[0]]) for row in examples)

    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:

        # Smooth blobs of colour: nearer to a photograph than noise is.
        coarse = np.random.default_rng([batch_size, length]).integers(
            0, 256, (batch_size, 8, 8, 3), dtype=np.uint8
        )
        size = (SYNTHETIC_SIDE, SYNTHETIC_SIDE)
        return self._pixels([Image.fromarray(pixels).resize(size) for pixels in coarse])

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        return file_requests(path, data, IMAGES)

    def _describe_row(self, number: int) -> dict[str, Any]:
        return {"row": self._evaluation[number].place}

    def _request_inputs(self, row: Sequence[Any]) -> Inputs:
        return self._pixels([decode_image(request_item(row))])

    def _request_logits(
        self, engine: Engine, rows: Sequence[Sequence[Any]], batch_size: int
    ) -> np.ndarray:
        def pixels(some: Sequence[Sequence[Any]]) -> Inputs:
            return self._pixels(decode_image(request_item(row)) for row in some)

        batches = Stream(pixels, chunks(rows, batch_size))
        return np.concatenate([engine.infer(engine.adapt(one)) for one in batches])

    def _pixels(self, images: Iterable[Any]) -> Inputs:
        # One at a time, since a batch of decoded photographs can take gigabytes.
        found = (self._processor([one.convert(self._mode)], return_tensors="pt") for one in images)
        pixels = np.concatenate([one["pixel_values"].float().numpy() for one in found])
        return {"pixel_values": np.ascontiguousarray(pixels)}


def _use_one_channel(processor: Any) -> None:
    """Corrects a processor that was saved with its RGB defaults."""
    if getattr(processor, "do_convert_rgb", None):
        processor.do_convert_rgb = False
    for name in ("image_mean", "image_std"):
        if (values := np.asarray(getattr(processor, name, None))).size > 1:
            setattr(processor, name, (float(values.mean()),))
