"""Masks taken a square of the picture at a time, so that no array is as large as the picture."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rcnn_deploy.core.masks import InstanceMask, Patch
from rcnn_deploy.core.pictures.picture import Picture, Window

BLOCK_SIDE = 1024


class Block(NamedTuple):
    """window: (x1, y1, x2, y2). patches: by their mask's index, rising, in the window's pixels."""

    window: Window
    patches: dict[int, Patch]

    def numbers(self, dtype: DTypeLike) -> np.ndarray:
        """Its part of the label image: i + 1 on mask i. The earlier mask wins an overlap."""
        x1, y1, x2, y2 = self.window
        numbers: np.ndarray = np.zeros((y2 - y1, x2 - x1), dtype)
        for index, patch in reversed(self.patches.items()):
            numbers[patch.window][patch.pixels] = index + 1
        return numbers


def blocks(masks: Sequence[InstanceMask], size: tuple[int, int]) -> Iterator[Block]:
    """The squares that any mask reaches, row by row."""
    reaching = defaultdict(list)
    for index, mask in enumerate(masks):
        if (patch := mask.patch()).pixels.size:
            starts = (
                range(s.start // BLOCK_SIDE * BLOCK_SIDE, s.stop, BLOCK_SIDE) for s in patch.window
            )
            for corner in product(*starts):
                reaching[corner].append(index)
    for (top, left), indices in sorted(reaching.items()):
        window = left, top, min(left + BLOCK_SIDE, size[1]), min(top + BLOCK_SIDE, size[0])
        yield Block(window, {index: _part(masks[index], window) for index in indices})


def _part(mask: InstanceMask, window: Window) -> Patch:
    """A copy, since a view would keep all of a large object's pixels in memory."""
    patch = mask.patch().cropped(*window)
    return Patch(patch.top, patch.left, patch.pixels.copy())


def label_areas(masks: Sequence[InstanceMask], size: tuple[int, int]) -> list[int]:
    """How many pixels each mask has in the label image."""
    areas = [0] * len(masks)
    for _, patches in blocks(masks, size):
        is_free = np.ones((BLOCK_SIDE, BLOCK_SIDE), bool)
        for index, patch in patches.items():
            areas[index] += int(np.count_nonzero(is_free[patch.window] & patch.pixels))
            is_free[patch.window] &= ~patch.pixels
    return areas


def mean_samples(masks: Sequence[InstanceMask], picture: Picture) -> np.ndarray:
    """[N, channels]: the mean of the file's own values under each mask, without no-data.

    As in GDAL, each channel has its own no-data. NaN where a mask has nothing else.
    """
    sums, counts = np.zeros((2, len(masks), len(picture.channel_names)))
    for window, patches in blocks(masks, picture.size):
        samples = picture.read(window)
        has_data = picture.has_data(samples, window)
        for index, patch in patches.items():
            under = samples[patch.window][patch.pixels & has_data[patch.window]]
            is_measured = picture.is_measured(under)
            sums[index] += under.sum(axis=0, dtype=np.float64, where=is_measured)
            counts[index] += is_measured.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return sums / counts
