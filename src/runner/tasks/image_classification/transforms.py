"""timm's and torchvision's preprocessing for evaluation, with Pillow and NumPy alone."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from runner.checkpoints.vision.description import FORMAT, Description

Size = tuple[int, int]  # height, then width


class LibraryPreprocessor:
    """Has as much of a transformers image processor's interface as the predictor uses."""

    def __init__(self, description: Description) -> None:
        self._library = description.model_type
        self._steps = description.preprocessing
        name = self._steps["interpolation"].removesuffix("-exact").upper()
        self._resampling = Image.Resampling[name]

    def __call__(self, images: Sequence[Image.Image], return_tensors: str) -> dict[str, np.ndarray]:
        return {"pixel_values": np.stack(list(map(self._pixels, images)))}

    def _pixels(self, image: Image.Image) -> np.ndarray:
        mean = np.array(self._steps["mean"], np.float32)
        deviation = np.array(self._steps["std"], np.float32)
        if len(mean) == 1:
            image = image.convert("L")
        image = self._as_timm(image) if self._library == "timm" else self._as_torchvision(image)
        values = np.atleast_3d(np.asarray(image, np.float32)) / 255
        return np.asarray(((values - mean) / deviation).transpose(2, 0, 1))

    def _as_torchvision(self, image: Image.Image) -> Image.Image:
        wanted, crop = self._steps["resize_size"], self._steps["crop_size"]
        size = with_short_side(image, wanted[0]) if len(wanted) == 1 else (wanted[0], wanted[1])
        return centred(self._resized(image, size), (crop[0], crop[-1]), fill=0)

    def _as_timm(self, image: Image.Image) -> Image.Image:
        steps = self._steps
        _, height, width = steps["input_size"]
        scaled = math.floor(height / steps["crop_pct"]), math.floor(width / steps["crop_pct"])
        ratios = image.height / scaled[0], image.width / scaled[1]
        fill: int | tuple[int, ...] = 0
        if steps["crop_mode"] == "squash":
            size = scaled
        elif steps["crop_mode"] == "border":
            size = _divided(image, max(ratios))
            fill = tuple(round(255 * value) for value in steps["mean"])
        elif scaled[0] == scaled[1]:
            size = with_short_side(image, scaled[0])
        else:
            size = _divided(image, min(ratios))
        return centred(self._resized(image, size), (height, width), fill)

    def _resized(self, image: Image.Image, size: Size) -> Image.Image:
        return image.resize((size[1], size[0]), self._resampling)

    def to_json_string(self) -> str:
        header = {"format": FORMAT, "library": self._library}
        return json.dumps(header | self._steps, indent=2) + "\n"

    def save_pretrained(self, folder: Path) -> None:
        (folder / "preprocessor_config.json").write_text(self.to_json_string())


def with_short_side(image: Image.Image, side: int) -> Size:
    if image.width <= image.height:
        return int(side * image.height / image.width), side
    return side, int(side * image.width / image.height)


def _divided(image: Image.Image, ratio: float) -> Size:
    return max(round(image.height / ratio), 1), max(round(image.width / ratio), 1)


def centred(
    image: Image.Image,
    size: Size,
    fill: int | tuple[int, ...],
    rounded: Callable[[float], int] = round,
) -> Image.Image:
    """Crops a side that is too long, and pads one that is too short."""

    def offset(own: int, wanted: int) -> int:
        return (wanted - own) // 2 if wanted > own else -rounded((own - wanted) / 2)

    height, width = size
    canvas = Image.new(image.mode, (width, height), fill)
    canvas.paste(image, (offset(image.width, width), offset(image.height, height)))
    return canvas
