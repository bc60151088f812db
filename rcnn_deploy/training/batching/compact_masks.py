"""An object's mask on a small square grid, from which each ROI's target is sampled."""

import math

import cv2
import numpy as np

# Each object's mask is kept at this size over its own extent, however large the image is.
COMPACT_MASK = 64
# In cells of the model's mask. A ROI's samples are a cell apart or a little more, and can step over
# a stroke that is thinner than the first. Such an object is widened to the second.
LEAST_CELLS, WIDENED_CELLS = 1.1, 1.5
# An object that fills this share of its box is never thin, which spares measuring most of them.
SOLID_SHARE = 0.2
FINE_GRID = 256


def stroke_width(solid: np.ndarray) -> float:
    """The mean width of a mask's strokes in pixels: a stroke's outline is twice its length."""
    outlines, _ = cv2.findContours(solid, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    length = sum(cv2.arcLength(outline, True) for outline in outlines) / 2
    return np.count_nonzero(solid) / max(length, 1)


def relative_width(solid: np.ndarray) -> float:
    """Its strokes' width as a share of its box's side, or 1 if the mask is solid.

    solid: uint8 [height, width] of 0 and 255, cut to the mask's extent.
    """
    if (filled := np.count_nonzero(solid) / solid.size) >= SOLID_SHARE:
        return 1.0
    touched = _touched_cells(solid)
    return stroke_width(touched) / FINE_GRID * filled / (np.count_nonzero(touched) / touched.size)


def is_thin(relative: float, mask_size: int) -> bool:
    """Whether a mask of `mask_size` cells a side can't hold strokes of this `relative_width`."""
    return relative * min(mask_size, COMPACT_MASK) < LEAST_CELLS


def learnable_mask(
    solid: np.ndarray, extent: np.ndarray, mask_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's coverage from 0 to 255, and the box that they span.

    `solid` spans `extent`, (x1, y1, x2, y2). A crack would have an empty target, so it is widened.
    """
    if is_thin(relative := relative_width(solid), mask_size):
        missing = WIDENED_CELLS / min(mask_size, COMPACT_MASK) - relative
        radius = math.ceil(missing / 2 * FINE_GRID)
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
        solid = cv2.dilate(np.pad(_touched_cells(solid), radius), disc)
        margin = (extent[2:] - extent[:2]) * radius / FINE_GRID
        extent = extent + np.r_[-margin, margin]
    return cv2.resize(solid, (COMPACT_MASK, COMPACT_MASK), interpolation=cv2.INTER_AREA), extent


def _touched_cells(solid: np.ndarray) -> np.ndarray:
    """uint8 [FINE_GRID, FINE_GRID]: 255 where a cell holds any of the mask."""
    # An axis at a time, since OpenCV averages areas only if neither axis grows.
    for size in ((FINE_GRID, len(solid)), (FINE_GRID, FINE_GRID)):
        solid = np.uint8(255) * (cv2.resize(solid, size, interpolation=cv2.INTER_AREA) > 0)
    return solid
