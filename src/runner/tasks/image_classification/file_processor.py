"""A delivered model's preprocessor_config.json, applied without transformers or torch."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from runner.tasks.image_classification.transforms import Size, centred, with_short_side

FILE = "preprocessor_config.json"
CONVNEXT, CONVNEXT_WARPS_FROM = "ConvNextImageProcessor", 384
# These resize, crop, rescale and normalise, and do nothing else to a classifier's image.
PLAIN_PROCESSORS = (
    *("BeitImageProcessor", "BitImageProcessor", "CLIPImageProcessor", "DeiTImageProcessor"),
    *("MobileNetV1ImageProcessor", "MobileNetV2ImageProcessor", "SiglipImageProcessor"),
    *("ViTImageProcessor", CONVNEXT),
)
MOST_FRACTION_BITS = 22  # of a filter's weights, which torch keeps in int16


def _triangle(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - distance, 0)


def _cubic(distance: np.ndarray) -> np.ndarray:
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = -0.5 * (((distance - 5) * distance + 8) * distance - 4)
    return np.select([distance < 1, distance < 2], [near, far], 0)


# Each filter with its radius, by Pillow's number for it.
FILTERS: dict[int, tuple[Callable[[np.ndarray], np.ndarray], int]] = {
    Image.Resampling.BILINEAR: (_triangle, 1),
    Image.Resampling.BICUBIC: (_cubic, 2),
}


class FileProcessor:
    """Gives the pixels of transformers' default image processor, which resizes with torch."""

    @staticmethod
    def can_read(folder: Path) -> bool:
        try:
            settings = json.loads((folder / FILE).read_bytes())
        except (OSError, ValueError):
            return False
        has_plain_size = set(settings.get("size", ())) in ({"height", "width"}, {"shortest_edge"})
        is_plain = settings.get("image_processor_type") in PLAIN_PROCESSORS
        return (
            is_plain
            and has_plain_size
            and settings.get("resample") in FILTERS
            and not settings.get("do_pad")
        )

    def __init__(self, folder: Path) -> None:
        self._text = (folder / FILE).read_text("utf-8")
        self._settings: dict[str, Any] = json.loads(self._text)

    def __call__(self, images: Sequence[Image.Image], return_tensors: str) -> dict[str, np.ndarray]:
        return {"pixel_values": np.stack(list(map(self._pixels, images)))}

    def _pixels(self, image: Image.Image) -> np.ndarray:
        settings = self._settings
        if settings.get("do_resize"):
            image = self._resized(image)
        if settings.get("do_center_crop"):
            image = _cropped(
                image, (settings["crop_size"]["height"], settings["crop_size"]["width"])
            )
        values = np.atleast_3d(np.asarray(image, np.float32))
        if settings.get("do_rescale"):
            values = values * np.float32(settings["rescale_factor"])
        if settings.get("do_normalize"):
            values = (values - np.float32(settings["image_mean"])) / np.float32(
                settings["image_std"]
            )
        return values.transpose(2, 0, 1)

    def _resized(self, image: Image.Image) -> Image.Image:
        size, resample = self._settings["size"], self._settings["resample"]
        if not (side := size.get("shortest_edge")):
            return _resized(image, (size["height"], size["width"]), resample)
        if self._settings["image_processor_type"] != CONVNEXT:
            return _resized(image, with_short_side(image, side), resample)
        if side >= CONVNEXT_WARPS_FROM:
            return _resized(image, (side, side), resample)
        larger = with_short_side(image, int(side / self._settings["crop_pct"]))
        return _cropped(_resized(image, larger, resample), (side, side))

    def to_json_string(self) -> str:
        return self._text


def _cropped(image: Image.Image, size: Size) -> Image.Image:
    return centred(image, size, fill=0, rounded=int)


def _resized(image: Image.Image, size: Size, resample: int) -> Image.Image:
    """Pillow has the same filters, but rounds some pixels otherwise, which moves scores."""
    columns = _resized_rows(np.asarray(image).swapaxes(0, 1), size[1], resample)
    return Image.fromarray(_resized_rows(columns.swapaxes(0, 1), size[0], resample))


def _resized_rows(pixels: np.ndarray, count: int, resample: int) -> np.ndarray:
    if count == len(pixels):
        return pixels
    weigh, radius = FILTERS[resample]
    scale = len(pixels) / count
    stretch = max(scale, 1)  # a wider filter removes the detail that fewer rows cannot hold
    centres = scale * (np.arange(count)[:, None] + 0.5)
    firsts = np.maximum((centres - radius * stretch + 0.5).astype(int), 0)
    sources = firsts + np.arange(2 * int(np.ceil(radius * stretch)) + 1)
    weights = weigh(abs(sources - centres + 0.5) / stretch) * (sources < len(pixels))
    weights /= weights.sum(1, keepdims=True)

    bits = 0
    while bits < MOST_FRACTION_BITS and int(0.5 + weights.max() * 2 ** (bits + 1)) < 2**15:
        bits += 1
    whole = np.trunc(weights * 2**bits + np.copysign(0.5, weights)).astype(np.int32)
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
    totals = np.full((count, rows.shape[1]), 1 << (bits - 1), np.int32)
    for source, weight in zip(sources.clip(max=len(pixels) - 1).T, whole.T, strict=True):
        totals += rows[source] * weight[:, None]
    return (totals >> bits).clip(0, 255).astype(np.uint8).reshape(count, *pixels.shape[1:])
