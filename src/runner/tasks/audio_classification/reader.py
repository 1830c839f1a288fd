"""Decodes a clip to mono at the model's rate, with libsndfile and so without FFmpeg."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

import numpy as np
import soundfile

from runner.core import limits
from runner.core.errors import UserError
from runner.data.media import Item, Kind

CLIPS = Kind("clip", (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"), "Audio")
ZERO_CROSSINGS, KAISER_BETA = 10, 5  # of the resampling filter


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
        return mono if rate == clip.samplerate else resampled(mono, rate, clip.samplerate)


def resampled(samples: np.ndarray, rate: int, own_rate: int) -> np.ndarray:
    """Filters as SciPy's `resample_poly` does, which is slow to import."""
    up, down = Fraction(rate, own_rate).as_integer_ratio()
    period = max(up, down)
    reach = ZERO_CROSSINGS * period
    taps = np.sinc(np.arange(-reach, reach + 1) / period) * np.kaiser(2 * reach + 1, KAISER_BETA)
    taps = np.pad(taps * up / taps.sum(), (0, up))
    count = 2 * reach // up + 1  # of the samples that each new one draws on
    latest, phases = np.divmod(np.arange(-(-len(samples) * up // down)) * down + reach, up)
    padded = np.pad(samples, count)
    result = np.zeros(len(latest))
    for age in range(count):
        result += padded[latest + count - age] * taps[phases + age * up]
    return result.astype(np.float32)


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
