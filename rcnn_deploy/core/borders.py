"""The borders of a mask, traced along the edges of its pixels."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rcnn_deploy.core.masks import Patch

# A straight edge bends when it goes to another map projection, so it keeps a point this often.
_LONGEST_EDGE = 256


def borders(pixels: NDArray[np.bool_]) -> list[list[NDArray[np.int32]]]:
    """For each part, every pixel corner on its outer border, then on each hole's: [K, (x, y)]."""
    import cv2

    # OpenCV traces pixels' centres. In a doubled mask those round to the original's corners.
    doubled = pixels.view(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    parts: dict[int, list[NDArray[np.int32]]] = {}
    for index, (contour, parent) in enumerate(zip(contours, hierarchy[0, :, 3], strict=True)):
        ring = _without_repeats((contour.reshape(-1, 2) + 1) // 2)
        part = parts.setdefault(index if parent < 0 else parent, [])
        part.insert(0 if parent < 0 else len(part), ring)
    return list(parts.values())


def polygons_with_holes(patch: Patch) -> list[list[NDArray[np.int32]]]:
    """The mask as polygons that are valid to a GIS: each a closed outer ring, then its holes.

    Pixels that share only a corner go in separate polygons. No ring can then touch itself, and
    no polygon's inside falls in two.
    """
    import cv2

    if not patch.pixels.any():
        return []
    _, parts, stats, _ = cv2.connectedComponentsWithStats(
        patch.pixels.astype(np.uint8), connectivity=4
    )
    polygons = []
    for number, (x, y, width, height, _) in enumerate(stats[1:].tolist(), start=1):
        (rings,) = borders(parts[y : y + height, x : x + width] == number)
        origin = np.array([patch.left + x, patch.top + y], np.int32)
        polygons.append([_closed(ring) + origin for ring in rings])
    return polygons


def _closed(ring: NDArray[np.int32]) -> NDArray[np.int32]:
    is_kept = _is_corner(ring)
    is_kept[::_LONGEST_EDGE] = True
    return np.concatenate([ring[is_kept], ring[:1]])


def outline(patch: Patch) -> list[NDArray[np.int32]]:
    """One polygon, int32 [K, (x, y)], along the pixels' edges for each part of the mask.

    Filled by COCO's rule, they give the mask. That format has no holes, so an outline reaches
    each of its holes through a slit of no width.
    """
    import cv2

    if patch.pixels.size == 0:
        return []
    # OpenCV traces pixels' centres. In an enlarged mask those round to the original's corners,
    # and with 4 columns a pixel, both sides of a slit in the second round to the left edge.
    scale = np.array([4, 2], np.int32)
    large = patch.pixels.astype(np.uint8).repeat(scale[0], axis=1).repeat(scale[1], axis=0)
    for column, top, bottom in _slits(patch.pixels):
        large[top * scale[1] : bottom * scale[1], column * scale[0] + 1] = 0
    contours, _ = cv2.findContours(large, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    origin = np.array([patch.left, patch.top], np.int32)
    return [_corners((contour.reshape(-1, 2) + 1) // scale) + origin for contour in contours]


def _slits(pixels: NDArray[np.bool_]) -> Iterator[tuple[int, int, int]]:
    """For each hole, (column, top, bottom) of the run of pixels that stands on its highest one."""
    import cv2

    gaps = np.pad(~pixels, 1, constant_values=True)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(gaps.view(np.uint8), connectivity=4)
    for hole in set(range(1, count)) - {labels[0, 0]}:
        row = int(stats[hole, cv2.CC_STAT_TOP])
        column = int(np.argmax(labels[row] == hole))
        yield column - 1, int(np.flatnonzero(gaps[:row, column])[-1]), row - 1


def _corners(points: np.ndarray) -> NDArray[np.int32]:
    """A closed path without the points at which it stands still or goes straight on."""
    points = _without_repeats(points)
    return points[_is_corner(points)]


def _is_corner(points: np.ndarray) -> NDArray[np.bool_]:
    arriving = np.sign(points - np.roll(points, 1, axis=0))
    return np.any(arriving != np.roll(arriving, -1, axis=0), axis=1)


def _without_repeats(points: np.ndarray) -> NDArray[np.int32]:
    return points[(points != np.roll(points, 1, axis=0)).any(axis=1)]
