"""Decodes an image to upright RGB, as a viewer would show it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from runner.core import limits
from runner.core.errors import UserError
from runner.data.media import Item, Kind

IMAGES = Kind("image", (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"), "Image")
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
# Pillow's limit is below a 200-megapixel phone's, so ours replaces it.
Image.MAX_IMAGE_PIXELS = None


def item_of(image: Image.Image) -> Item:
    """Returns an image that is in memory as if it were a file, without loss."""
    stream = io.BytesIO()
    ImageOps.exif_transpose(image).save(stream, "TIFF")
    return Item("in the request", None, stream.getvalue)


def check_image(item: Item) -> None:
    """Reads just the header, so that most bad files are named before the long work starts."""
    with _opened(item):
        pass


def decode_image(item: Item) -> Image.Image:
    with _opened(item) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):
            # Pillow would clip 16-bit values to white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("RGB")


@contextmanager
def _opened(item: Item) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(item.read()), formats=FORMATS) as image:
            _check_size(item, *image.size)
            yield image
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        unknown = isinstance(error, Image.UnidentifiedImageError)
        reason = "its format is unknown" if unknown else str(error).rstrip(".")
        raise UserError(
            f"Cannot read the image {item.place}: {reason}. Replace or remove it."
        ) from error


def _check_size(item: Item, width: int, height: int) -> None:
    is_thin = max(width, height) > limits.IMAGE_ASPECT * min(width, height)
    if is_thin or width * height > limits.IMAGE_PIXELS:
        raise UserError(
            f"The image {item.place} is {width} x {height}. The limits are "
            f"{limits.IMAGE_PIXELS:,} pixels, and sides of {limits.IMAGE_ASPECT} to 1. Scale, "
            "crop or remove it."
        )
