"""The rules that bring deep, signed and float samples to 8 bits. Each judges a whole picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rcnn_deploy.core.pictures.picture import SAMPLED_PIXELS, Picture, Pixels

Rule = Literal["top_bits", "percentiles"]

# This share of the samples lies below black, and the same share above white.
CLIPPED = 0.001
# In a micrograph, the median step between neighbouring pixels becomes at most this many grey
# levels. The noise of an empty field would otherwise be stretched until it looked like objects.
MOST_STEP = 8
# Fewer samples than this are too few to take percentiles of, if the picture has more.
_LEAST_SAMPLES = 20_000


class Stretch(NamedTuple):
    """A straight line from each channel's black to its white."""

    black: tuple[float, ...]
    white: tuple[float, ...]

    def apply(self, picture: Picture, samples: np.ndarray) -> Pixels:
        """What has no data becomes black."""
        kind = np.result_type(samples.dtype, np.float32)
        span = np.subtract(self.white, self.black)
        levels = samples.astype(kind)
        with np.errstate(over="ignore", invalid="ignore"):  # A no-data value may be huge.
            levels -= np.array(self.black, kind)
            levels *= np.divide(255, span, out=np.zeros_like(span), where=span > 0).astype(kind)
        if picture.may_lack_data:
            levels[~picture.is_measured(samples)] = 0
        return np.rint(levels.clip(0, 255, out=levels), out=levels).astype(np.uint8)


class Shift(NamedTuple):
    """Dropping each sample's lowest bits."""

    bits: int

    def apply(self, picture: Picture, samples: np.ndarray) -> Pixels:
        return np.minimum(samples >> self.bits, np.uint8(255)).astype(np.uint8)


Scaling = Stretch | Shift | None  # None for samples that are 8-bit already
TOP_BITS_WARNING = (
    "This model keeps the top 8 bits of a deep picture, so a bright speck or a camera's offset can "
    "change what it finds. Export it again with --set brightness=percentiles, and if it learnt "
    "from deep pictures, check it with `evaluate`."
)


def find_scaling(picture: Picture, channels: Sequence[int], rule: Rule) -> Scaling:
    if picture.dtype == np.uint8:
        return None
    if rule == "top_bits" and (shift := top_bits(picture, channels)) is not None:
        return shift
    values = _sample(picture, channels)
    # Colours share a range, which keeps their hue. Stains and bands each have their own.
    if sorted(channels) == sorted(picture.colours):
        black, white = np.transpose([_range(np.concatenate(values))] * 3)
    else:
        black, white = np.transpose(list(map(_range, values)))
        if not picture.is_georeferenced:  # On a map, fine grain is the texture of trees or fields.
            steps = [np.median(np.abs(np.diff(one))) if len(one) > 1 else 0 for one in values]
            white = np.maximum(white, black + np.multiply(steps, 255 / MOST_STEP))
    return Stretch(tuple(black.tolist()), tuple(white.tolist()))


def _sample(picture: Picture, channels: Sequence[int]) -> list[np.ndarray]:
    """For each channel, float64 samples that hold data, row by row."""
    pixels = SAMPLED_PIXELS
    while True:
        values: list[list[np.ndarray]] = [[] for _ in channels]
        for window in picture.sampled_rows(pixels):
            samples, shown = picture.read(window, channels), picture.is_shown(window)
            for i in range(len(channels)):
                plane = samples[..., i]
                values[i].append(plane[picture.is_measured(plane) & shown])
        found = max(sum(map(len, parts)) for parts in values)
        if found >= _LEAST_SAMPLES or pixels >= picture.size[0] * picture.size[1]:
            return [np.concatenate(parts, dtype=np.float64) for parts in values]
        pixels *= 32  # Nearly all of it is no-data, so the rows may have missed the rest.


def _range(values: np.ndarray) -> tuple[float, float]:
    """Black and white."""
    if not len(values):
        return 0.0, 0.0
    least, most = values.min(), values.max()
    # A saturated speck or a filled margin is one extreme value, far from the others.
    if len(inner := values[(values > least) & (values < most)]) > len(values) / 2:
        low, high = _percentiles(inner)
        if low < high:
            if most - high > high - low:
                values = values[values < most]
            if low - least > high - low:
                values = values[values > least]
    black, white = _percentiles(values)
    if black == white == least < most:  # Nearly all is a background that was subtracted to a floor.
        return least, _range(values[values > least])[1] if values.max() > least else most
    return (black, white) if black < white else (least, most)


def _percentiles(values: np.ndarray) -> np.ndarray:
    return np.quantile(values, (CLIPPED, 1 - CLIPPED), method="nearest")


def top_bits(picture: Picture, channels: Sequence[int]) -> Shift | None:
    """Keep the top 8 of the bits in use. None if the samples aren't whole ones of up to 16 bits.

    The bits in use are those of the brightest value that two neighbouring pixels reach.
    """
    if picture.dtype.kind == "f":
        return None
    peak = most = 0
    for x1, y1, x2, y2 in picture.blocks(picture.extent):
        window = x1, y1, x2 + 1, y2 + 1
        samples = picture.read(window, channels)
        if samples.min() < 0 or samples.max() > 0xFFFF:
            return None
        samples = samples * np.asarray(picture.is_shown(window))[..., None]
        pairs = (samples[1:], samples[:-1]), (samples[:, 1:], samples[:, :-1])
        peak = max(peak, *(int(np.minimum(*pair).max(initial=0)) for pair in pairs))
        most = max(most, int(samples.max()))
    return Shift(max((peak or most).bit_length() - 8, 0))
