"""The size and shape of a mask, in pixels, as estimates of the smooth shape that it samples."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rcnn_deploy.core.borders import borders
from rcnn_deploy.core.masks import Patch

# The middles of a straight edge's steps lie within a pixel of one line, at any angle.
_STEP_HEIGHT = 1.0
_SQUARE = np.eye(2)


class Measurements(NamedTuple):
    """`None` where there is nothing to measure."""

    area: int | None = None
    centroid_x: float | None = None
    centroid_y: float | None = None
    perimeter: float | None = None
    length: float | None = None
    width: float | None = None


def measure(patch: Patch, stretch: np.ndarray = _SQUARE) -> Measurements:
    """The centroid is in the frame of boxes, where the first pixel's centre is (0.5, 0.5).

    stretch: for the lengths, a 2×2 matrix that gives a pixel its true shape and keeps its area.
    """
    pixels = patch.pixels
    area = int(np.count_nonzero(pixels))
    if not area:
        return Measurements(0)
    x = patch.left + 0.5 + np.arange(pixels.shape[1]) @ pixels.sum(axis=0) / area
    y = patch.top + 0.5 + np.arange(pixels.shape[0]) @ pixels.sum(axis=1) / area
    perimeter = sum(_border_length(ring, stretch) for part in borders(pixels) for ring in part)
    values = (x, y, perimeter, *_sides(pixels, stretch))
    return Measurements(area, *(round(float(value), 2) for value in values))


def _border_length(corners: NDArray[np.int32], stretch: np.ndarray) -> float:
    """With the steps straightened: along them, a disc's border would be 27% too long."""
    import cv2

    middles = ((corners + np.roll(corners, 1, axis=0)) / 2).astype(np.float32)
    straight = cv2.approxPolyDP(middles, _STEP_HEIGHT, closed=True)
    length = cv2.arcLength((straight @ stretch.T).astype(np.float32), closed=True)
    # Straightening flattens a speck, but no border is shorter than a circle around its area.
    return max(length, math.sqrt(4 * math.pi * cv2.contourArea(corners)))


def _sides(pixels: NDArray[np.bool_], stretch: np.ndarray) -> list[float]:
    """The long and the short side of the smallest rectangle around the mask, at any angle."""
    import cv2

    contours, _ = cv2.findContours(
        pixels.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    hull = cv2.convexHull(np.concatenate(contours)).reshape(-1, 2).astype(np.int64)
    if len(hull) == 1:
        return sorted(np.hypot(*stretch), reverse=True)
    # The smallest rectangle has a side along an edge of the hull.
    along = hull - np.roll(hull, 1, axis=0)
    along //= np.gcd(*along.T)[:, None]
    steps = along @ stretch.T
    across = steps[:, ::-1] * (1, -1)
    # Seen along a step (a, b) in lowest terms, pixels' centres fall in lines 1 / hypot(a, b) apart.
    # The true edge lies half of that beyond the outermost line: half a pixel for an upright shape,
    # and next to nothing at an odd angle.
    spacing = 1 / np.hypot(*steps.T)
    lines = np.ptp(np.stack([steps, across]) @ stretch @ hull.T, axis=2)
    best = np.argmin(lines.prod(axis=0) * spacing**2)
    lengthening = (steps[best] ** 2).sum() / (along[best] ** 2).sum()
    return sorted((lines[:, best] + (lengthening, 1)) * spacing[best], reverse=True)
