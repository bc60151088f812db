"""One object's mask. Only the part inside its box is ever held, so cost follows the object."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco_mask

from rcnn_deploy.core.boxes import Box

MASK_THRESHOLD = 0.5
# Pasting works on bands of about this many pixels, which stay in the processor's cache.
_BAND_PIXELS = 1 << 16

Rle = dict[str, Any]  # COCO's: {"size": [height, width], "counts": str}
# x1, y1, x2, y2, ... in float64: pycocotools rounds at tenths, where float32 would move pixels.
Polygon: TypeAlias = "array[float]"


@dataclass(frozen=True)
class Patch:
    """A mask's `pixels`, bool [h, w], and where they lie in the image. The rest is false."""

    top: int
    left: int
    pixels: NDArray[np.bool_]

    @property
    def window(self) -> tuple[slice, slice]:
        """`image[patch.window]` is the part of the image under the patch."""
        height, width = self.pixels.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def within(self, window: tuple[slice, slice]) -> Patch:
        """The part of it in a window of the image."""
        rows, columns = (
            slice(max(axis.start - start, 0), max(axis.stop - start, 0))
            for axis, start in zip(window, (self.top, self.left), strict=True)
        )
        return Patch(self.top + rows.start, self.left + columns.start, self.pixels[rows, columns])

    def cropped(self, x1: int, y1: int, x2: int, y2: int) -> Patch:
        """The patch as it lies in this crop of the image."""
        part = self.within(np.s_[y1:y2, x1:x2])
        return Patch(part.top - y1, part.left - x1, part.pixels)


def paste(
    probabilities: np.ndarray,
    box: np.ndarray,
    image_size: tuple[int, int],
    mode: str = "continuous",
) -> Patch:
    """Stretch `probabilities`, float32 [S, S], over `box`, (x1, y1, x2, y2), and threshold them.

    Each pixel whose centre is in the box takes a bilinear sample, with zeros around the grid.
    mode: the spec's `mask_paste`. A box for "rounded" comes rounded.
    """
    probabilities, box, mode = _unbordered(probabilities, box, mode)
    x1, y1, x2, y2 = box.tolist()
    size = len(probabilities)
    top, rows, down = _samples(y1, y2, size, image_size[0])
    left, columns, across = _samples(x1, x2, size, image_size[1])
    pixels = np.ones((len(rows), len(columns)), bool)
    # scikit-image, whose results "rounded" must equal, holds samples to the range of its input:
    # the zeros around the grid do not round off a solid mask.
    if pixels.size == 0 or (mode != "sampled" and probabilities.min() >= MASK_THRESHOLD):
        return Patch(top, left, pixels)

    bordered = np.zeros((size + 2, size + 2), np.float32)
    bordered[1:-1, 1:-1] = probabilities
    wide = bordered.take(columns, axis=1)
    wide += (bordered.take(columns + 1, axis=1) - wide) * across
    slopes = wide[1:] - wide[:-1]
    step = max(_BAND_PIXELS // len(columns), 1)
    for start in range(0, len(rows), step):
        band = slice(start, start + step)
        values = slopes.take(rows[band], axis=0)
        values *= down[band, None]
        values += wide.take(rows[band], axis=0)
        np.greater_equal(values, MASK_THRESHOLD, out=pixels[band])
    return Patch(top, left, pixels)


def _unbordered(grid: np.ndarray, box: np.ndarray, mode: str) -> tuple[np.ndarray, np.ndarray, str]:
    """A bordered grid is sampled over whole pixels. float32's rounding decides which."""
    if mode != "bordered":
        return grid, box, mode
    near, far = box.astype(np.float32).reshape(2, 2)
    centre, half = (far + near) / 2, (far - near) / 2 * np.float32((len(grid) + 2) / len(grid))
    grown = np.concatenate([np.trunc(centre - half), np.trunc(centre + half) + 1])
    return np.pad(grid, 1), grown, "sampled"


def _samples(low: float, high: float, size: int, limit: int) -> tuple[int, np.ndarray, np.ndarray]:
    """Along one axis: the first pixel, then each pixel's bordered cell and the next one's weight.

    With 2 cells over [10, 14), pixels 10 to 13 fall at 0.75, 1.25, 1.75 and 2.25 of the bordered
    grid, whose cells 0 and 3 are the zeros.
    """
    first, stop = (min(max(math.ceil(edge - 0.5), 0), limit) for edge in (low, high))
    position = (np.arange(first, stop) + 0.5 - low) * size / (high - low) + 0.5
    cells = position.astype(np.intp)
    return first, cells, (position - cells).astype(np.float32)


def run_lengths(counts: str) -> np.ndarray:
    """Unpack COCO's string into int64 lengths, which pycocotools does not expose.

    A character holds five bits, lowest first, and a sixth that says more follow. The last
    one's top bit is the sign. From the fourth on, a value is relative to the one two before.
    Raises ValueError if the text is not of this form.
    """
    codes = np.frombuffer(counts.encode("ascii"), np.uint8).astype(np.int64) - 48
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise ValueError("not run-length text")
    lasts = np.flatnonzero(codes & 32 == 0)
    firsts = np.r_[0, lasts[:-1] + 1]
    sizes = lasts - firsts + 1
    if sizes.max() > 7:
        raise ValueError("a run is too long")
    places = np.arange(len(codes)) - np.repeat(firsts, sizes)
    lengths = np.add.reduceat((codes & 31) << 5 * places, firsts)
    lengths -= (codes[lasts] >> 4 & 1) << 5 * sizes
    lengths[1::2] = np.cumsum(lengths[1::2])
    lengths[2::2] = np.cumsum(lengths[2::2])
    return lengths


def uncancelled(edges: np.ndarray) -> np.ndarray:
    """Sort the edges of runs, and drop each two that coincide: they bound nothing."""
    values, repeats = np.unique(edges, return_counts=True)
    return values[repeats % 2 == 1]


class PredictedMask:
    """The network's probabilities, pasted on first use and then kept at one bit a pixel."""

    def __init__(
        self,
        probabilities: np.ndarray,
        box: np.ndarray,
        image_size: tuple[int, int],
        mode: str = "continuous",
    ) -> None:
        self._probabilities, self._box, self._image_size = probabilities, box, image_size
        self._mode = mode
        self._pasted: tuple[int, int, tuple[int, ...], np.ndarray] | None = None

    def moved(self, scale: ArrayLike, shift: ArrayLike, size: tuple[int, int]) -> PredictedMask:
        """The mask in an image of `size`, where each (x, y) lies at (x, y) x `scale` + `shift`."""
        grid, box, mode = _unbordered(self._probabilities, self._box, self._mode)
        corners = box.reshape(2, 2) * np.asarray(scale, np.float64) + np.asarray(shift)
        return PredictedMask(grid, corners.ravel(), size, mode)

    def patch(self) -> Patch:
        if self._pasted is not None:
            top, left, shape, bits = self._pasted
            pixels = np.unpackbits(bits, count=math.prod(shape))
            return Patch(top, left, pixels.view(bool).reshape(shape))
        patch = paste(self._probabilities, self._box, self._image_size, self._mode)
        self._pasted = patch.top, patch.left, patch.pixels.shape, np.packbits(patch.pixels)
        return patch

    def encoded(self) -> RleMask:
        return RleMask.from_patch(self.patch(), self._image_size)


@dataclass(frozen=True, slots=True)
class RleMask:
    """A mask in COCO's run-length encoding (RLE), whose runs go down each column in turn."""

    counts: str
    height: int
    width: int

    @classmethod
    def from_coco(cls, rle: Mapping[str, Any]) -> Self:
        """Its counts may be text, bytes or a list."""
        height, width = map(int, rle["size"])
        counts = rle["counts"]
        if not isinstance(counts, str | bytes):
            counts = coco_mask.frPyObjects(dict(rle), height, width)["counts"]
        return cls(counts if isinstance(counts, str) else counts.decode("ascii"), height, width)

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        return cls.from_coco(coco_mask.encode(np.asfortranarray(mask, np.uint8)))

    @classmethod
    def from_patch(cls, patch: Patch, image_size: tuple[int, int]) -> Self:
        height, width = image_size
        rows, columns = patch.pixels.shape
        bordered = np.zeros((rows + 2, columns), bool)
        bordered[1:-1] = patch.pixels
        y, x = np.divmod(np.flatnonzero(bordered[1:] != bordered[:-1]), max(columns, 1))
        return cls.from_edges((x + patch.left) * height + y + patch.top, height, width)

    @classmethod
    def from_edges(cls, edges: np.ndarray, height: int, width: int) -> Self:
        """edges: int [N], in any order, each a column x height + row where a run starts or ends."""
        inner = uncancelled(edges[edges < height * width])
        counts = np.diff(inner, prepend=0, append=height * width)
        return cls.from_coco({"size": [height, width], "counts": counts.tolist()})

    def encoded(self) -> Self:
        return self

    def coco(self) -> Any:
        return {"size": [self.height, self.width], "counts": self.counts}

    def box(self) -> Box:
        """The extent of the mask; all zeros if it is empty."""
        x, y, width, height = coco_mask.toBbox(self.coco()).tolist()
        return x, y, x + width, y + height

    def patch(self) -> Patch:
        """The mask cut to its extent, without making the whole plane."""
        left, top, columns, rows = (int(value) for value in coco_mask.toBbox(self.coco()))
        if not columns * rows:
            return Patch(0, 0, np.zeros((0, 0), bool))
        x, y = np.divmod(np.cumsum(run_lengths(self.counts)), self.height)
        ends = ((x - left) * rows + (y - top).clip(0, rows)).clip(0, columns * rows)
        pixels = np.repeat(np.arange(len(ends)) % 2 == 1, np.diff(ends, prepend=0))
        return Patch(top, left, pixels.reshape(columns, rows).T.copy())

    def mask(self) -> np.ndarray:
        """bool [height, width]."""
        lengths = run_lengths(self.counts)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(-1, self.height).T


@dataclass(frozen=True, slots=True)
class PolygonMask:
    """A label's polygons as they were drawn. pycocotools fills them whenever pixels are needed."""

    parts: tuple[Polygon, ...]
    image_size: tuple[int, int]

    def encoded(self) -> RleMask:
        filled = coco_mask.frPyObjects([part.tolist() for part in self.parts], *self.image_size)
        return RleMask.from_coco(coco_mask.merge(filled))

    def patch(self) -> Patch:
        return self.encoded().patch()


InstanceMask = PredictedMask | RleMask | PolygonMask


def mask_iou(a: InstanceMask, b: InstanceMask) -> float:
    return coco_mask.iou([a.encoded().coco()], [b.encoded().coco()], [False]).item()
