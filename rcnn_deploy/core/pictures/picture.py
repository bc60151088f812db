"""`Picture`: one frame of a file, with the samples and the channels that the file stores."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Window = tuple[int, int, int, int]  # x1, y1, x2, y2, in whole pixels

RGB = ("red", "green", "blue")
# A pass over a picture reads about this many pixels at a time.
BLOCK_PIXELS = 1024**2
# What is measured of a larger picture comes from evenly spaced rows with about this many.
SAMPLED_PIXELS = 1_100_000
# In real alpha, at least this share of what is not fully transparent is fully opaque.
LEAST_OPAQUE = 0.25


class Georeference(NamedTuple):
    """The pixel corner (x, y) lies at (ax + by + c, dx + ey + f)."""

    transform: tuple[float, float, float, float, float, float]  # a to f
    crs: str | None  # as WKT


class PixelSize(NamedTuple):
    x: float
    y: float
    unit: str


class Picture(ABC):
    """Channels count from 0 here, and everything is upright. Threads may share one."""

    name: str
    size: tuple[int, int]  # height, width
    dtype: np.dtype
    channel_names: tuple[str, ...]  # "" for a channel that has no name
    colours: tuple[int, ...] = ()  # the red, green and blue channels, if the file says which
    tagged_alpha: int | None = None  # what the file calls alpha, rightly or not
    nodata: float | None = None
    orientation = 1  # a TIFF's tag, by which it has been turned upright
    frames = 1  # how many its file has
    untinted: Picture | None = None  # its intensities, if its colours are only a lookup table's
    is_tiff = False
    is_georeferenced = False
    needs_warping = False  # it is placed on the map only by control points or a sensor's model
    is_tiled = False  # it is stored in squares, and not in rows
    is_inverted = False  # its lowest value is white
    is_large = False  # it is read by window, and never held whole

    @abstractmethod
    def _read(self, window: Window, channels: Sequence[int] | None) -> np.ndarray: ...

    @property
    def georeference(self) -> Georeference | None:
        return None

    @property
    def pixel_size(self) -> PixelSize | None:
        """What a microscope recorded. A georeferenced picture's is in its transform."""
        return None

    @property
    def extent(self) -> Window:
        return 0, 0, self.size[1], self.size[0]

    def read(
        self, window: Window | None = None, channels: Sequence[int] | None = None
    ) -> np.ndarray:
        """The stored samples, [height, width, channels], of the window's part in the picture.

        They may be the picture's own, so don't change them.
        """
        return self._read(self.clip(window), channels)

    def clip(self, window: Window | None) -> Window:
        if window is None:
            return self.extent
        x1, y1, x2, y2 = (
            min(max(int(edge), 0), most)
            for edge, most in zip(window, self.size[::-1] * 2, strict=True)
        )
        return x1, y1, max(x1, x2), max(y1, y2)

    @cached_property
    def opaque(self) -> float:
        """The value at which `tagged_alpha` hides nothing, or 0 if it holds something else.

        GDAL and tifffile tag a fourth channel as alpha even if it is infrared or a stain.
        """
        if self.tagged_alpha is None:
            return 0
        rows = self.sampled_rows()
        samples = np.concatenate([self.read(row, [self.tagged_alpha]).ravel() for row in rows])
        visible = samples[samples > 0]
        if not len(visible):
            return 0
        top = 255 if self.dtype == np.uint8 else visible.max().item()
        is_one_opacity = not self.is_georeferenced and samples.min() == samples.max()
        return top if is_one_opacity or np.mean(visible == top) >= LEAST_OPAQUE else 0

    @property
    def alpha(self) -> int | None:
        """The channel that really is alpha."""
        return self.tagged_alpha if self.opaque else None

    @property
    def may_lack_data(self) -> bool:
        return self.nodata is not None or self.dtype.kind == "f" or self.alpha is not None

    def is_measured(self, samples: np.ndarray) -> NDArray[np.bool_]:
        """Which samples are neither the no-data value, nor NaN, nor infinite."""
        measured = np.ones(samples.shape, bool) if self.nodata is None else samples != self.nodata
        return measured & np.isfinite(samples) if samples.dtype.kind == "f" else measured

    def is_shown(self, window: Window | None = None) -> NDArray[np.bool_] | bool:
        """bool [height, width]: what neither alpha nor a mask hides. True stands for all."""
        return self.alpha is None or self.read(window, [self.alpha])[..., 0] > 0

    def has_data(self, samples: np.ndarray, window: Window | None = None) -> NDArray[np.bool_]:
        """bool [height, width], for the `samples` that were read from `window`."""
        # Channel by channel, since NumPy is slow to reduce a short last axis.
        measured = self.is_measured(samples[..., 0])
        for channel in range(1, samples.shape[2]):
            measured |= self.is_measured(samples[..., channel])
        shown = self.is_shown(window)
        return measured if shown is True else measured & shown

    def blocks(self, window: Window, multiple: int = 1) -> Iterator[Window]:
        """Parts of the window that are cheap to read in turn, with sides a `multiple` of this."""
        x1, y1, x2, y2 = window
        columns = max(x2 - x1, 1)
        if self.is_tiled and self.is_large:
            columns = min(math.ceil(math.sqrt(BLOCK_PIXELS) / multiple) * multiple, columns)
        rows = math.ceil(BLOCK_PIXELS / columns / multiple) * multiple
        for y, x in product(range(y1, y2, rows), range(x1, x2, columns)):
            yield x, y, min(x + columns, x2), min(y + rows, y2)

    def sampled_rows(self, pixels: int = SAMPLED_PIXELS) -> Iterator[Window]:
        """Evenly spaced rows with about this many pixels, or the whole of a small picture."""
        height, width = self.size
        step = min(math.ceil(height * width / pixels), height)
        if step == 1:
            return self.blocks(self.extent)
        return ((0, y, width, y + 1) for y in range(step // 2, height, step))


class ArrayPicture(Picture):
    """samples: [height, width, channels]. Up to four channels are grey or RGB, and then alpha.

    has_alpha: whether a last one surely is alpha. If None, its content decides for a fourth.
    """

    def __init__(self, samples: np.ndarray, name: str, has_alpha: bool | None = None) -> None:
        self._samples, self.name, self.dtype = samples, name, samples.dtype
        height, width, count = samples.shape
        self.size, self.channel_names = (height, width), ("",) * count
        if count in (3, 4):
            self.colours, self.channel_names = (0, 1, 2), (*RGB, "")[:count]
        if has_alpha or (has_alpha is None and count == 4):
            self.tagged_alpha = count - 1
        if has_alpha:
            self.opaque = 255 if self.dtype == np.uint8 else samples[..., -1].max().item() or 1

    def _read(self, window: Window, channels: Sequence[int] | None) -> np.ndarray:
        return cut(self._samples, window, channels)


def cut(samples: np.ndarray, window: Window, channels: Sequence[int] | None = None) -> np.ndarray:
    x1, y1, x2, y2 = window
    part = samples[y1:y2, x1:x2]
    if channels is None or list(channels) == list(range(samples.shape[2])):
        return part
    return part[..., list(channels)]
