"""An image model's preprocessor, whichever library the model comes from."""

from typing import Any

import numpy as np
from PIL import Image

from runner.core.errors import UserError
from runner.models.checkpoint import Checkpoint


class ImagePreprocessor:
    def __init__(self, checkpoint: Checkpoint) -> None:
        from runner.models.vision.description import SOURCES, Description

        self._mode = "RGB"
        if checkpoint.model_type in SOURCES:
            from runner.models.vision.classifier import Preprocessor

            self.processor: Any = Preprocessor(Description.from_json(checkpoint.config))
            return
        from runner.models.pretrained import load_preprocessor

        self.processor = load_preprocessor(checkpoint, "AutoImageProcessor")
        channels = checkpoint.config.get("num_channels", 3)
        if channels == 1:
            self._mode = "L"
            _use_one_channel(self.processor)
        elif channels != 3:
            raise UserError(
                f"{checkpoint.name} takes images of {channels} channels. Only models for "
                "greyscale or RGB images are supported."
            )

    def pixels(self, image: Image.Image) -> np.ndarray:
        """A batch of one."""
        found = self.processor([image.convert(self._mode)], return_tensors="pt")["pixel_values"]
        return np.asarray(found.float().contiguous().numpy())


def _use_one_channel(processor: Any) -> None:
    """A processor that was saved with its RGB defaults would not give what the model takes."""
    if getattr(processor, "do_convert_rgb", None):
        processor.do_convert_rgb = False
    for name in ("image_mean", "image_std"):
        if (values := np.asarray(getattr(processor, name, None))).size > 1:
            setattr(processor, name, (float(values.mean()),))
