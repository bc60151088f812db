"""From a mask to polygons, for the formats that hold nothing else."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import cv2
import numpy as np

from rcnn_deploy.core.borders import borders, outline
from rcnn_deploy.core.masks import RleMask, mask_iou
from rcnn_deploy.data.labels.geometry import Polygon, rasterise

# A simplified outline strays by at most this share of the mask's longer side, or by a pixel.
MOST_DEVIATION = 0.01
LEAST_SIMPLIFIED_IOU = 0.96

Ring = np.ndarray  # [K, (x, y)], a closed path


def as_polygons(rings: Iterable[Ring]) -> tuple[Polygon, ...]:
    return tuple(array("d", ring.astype(np.float64).tobytes()) for ring in rings)


def overlap(rings: Iterable[Ring], mask: RleMask) -> float:
    """The IoU of the filled rings with the mask."""
    return mask_iou(rasterise(as_polygons(rings), mask.height, mask.width), mask)


def traced(mask: RleMask) -> list[Ring]:
    """A ring for each part, along the pixels' edges. Filled, they are exactly the mask."""
    return outline(mask.patch())


def has_holes(mask: RleMask) -> bool:
    gaps = np.pad(~mask.patch().pixels, 1, constant_values=True)
    return cv2.connectedComponents(gaps.view(np.uint8), connectivity=4)[0] > 2


def simplified(mask: RleMask) -> list[Ring]:
    """A ring for each part, with few enough points to edit. Specks and pinholes may go."""
    patch = mask.patch()
    origin = np.array([patch.left, patch.top], np.float32)
    cornered = [
        [ring.astype(np.float32) + origin for ring in part] for part in borders(patch.pixels)
    ]
    # Pixels' corners suit straight sides. The middles of their edges lie closer to a curve.
    smooth = [[(ring + np.roll(ring, 1, axis=0)) / 2 for ring in part] for part in cornered]
    deviation = max(MOST_DEVIATION * max(patch.pixels.shape), 1)
    while deviation > 0.1:
        tries = (list(_approximated(parts, deviation)) for parts in (cornered, smooth))
        good = [rings for rings in tries if rings and overlap(rings, mask) >= LEAST_SIMPLIFIED_IOU]
        if good:
            return min(good, key=lambda rings: sum(map(len, rings)))
        deviation *= 0.8
    return traced(mask)


def _approximated(parts: Iterable[Sequence[Ring]], deviation: float) -> Iterator[Ring]:
    def is_visible(ring: Ring) -> bool:
        return len(ring) >= 3 and cv2.contourArea(ring) >= (2 * deviation) ** 2

    for part in parts:
        outer, *holes = (cv2.approxPolyDP(ring, deviation, True).reshape(-1, 2) for ring in part)
        if is_visible(outer):
            yield bridged([outer, *filter(is_visible, holes)])


def bridged(rings: Sequence[Ring]) -> Ring:
    """One ring that goes round them all, and between them there and back along the same line.

    By COCO's even-odd rule those lines cover no pixel, and a ring within another is a hole.
    """
    rings = sorted(rings, key=lambda ring: ring.min(axis=0).tolist())
    there, back, ring = [], [], rings[0]
    for before, after in pairwise(rings):
        exit_ = _nearest(ring, after[_nearest(after, before.mean(axis=0))])
        there.append(ring[: exit_ + 1])
        back.append(ring[exit_:])
        after = np.roll(after, -_nearest(after, ring[exit_]), axis=0)
        ring = np.vstack([after, after[:1]])
    return np.vstack([*there, ring, *reversed(back)])


def _nearest(ring: Ring, point: np.ndarray) -> int:
    return int(np.hypot(*(ring - point).T).argmin())
