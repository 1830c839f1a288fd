"""Decodes a clip to mono at the model's rate, with libsndfile and so without FFmpeg."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import scipy
import soundfile

from runner.core import limits
from runner.core.errors import UserError
from runner.data.media import Item, Kind

CLIPS = Kind("clip", (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"), "Audio")


def count_samples(item: Item, rate: int) -> int:
    """Returns the clip's length at `rate`, from its header alone."""
    with _opened(item) as clip:
        if not clip.frames:
            raise _unreadable(item, "it holds no sound")
        return int(-(-clip.frames * rate // clip.samplerate))


def decode_clip(item: Item, rate: int) -> np.ndarray:

    with _opened(item) as clip:
        mono = clip.read(dtype="float32", always_2d=True).mean(axis=1)
        if not (len(mono) and np.isfinite(mono).all()):
            raise _unreadable(item, "its samples are missing or are not numbers")
        return np.asarray(scipy.signal.resample_poly(mono, rate, clip.samplerate), np.float32)


@contextmanager
def _opened(item: Item) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(io.BytesIO(item.read())) as clip:
            if (seconds := clip.frames / clip.samplerate) > limits.CLIP_SECONDS:
                raise UserError(
                    f"The clip {item.place} lasts {seconds:.0f} seconds, and the limit is "
                    f"{limits.CLIP_SECONDS}. Split or remove it."
                )
            yield clip
    except soundfile.LibsndfileError as error:
        raise _unreadable(item, error.error_string.rstrip(".")) from error


def _unreadable(item: Item, reason: str) -> UserError:
    return UserError(f"Cannot read the clip {item.place}: {reason}. Replace or remove it.")
