"""Check one label against the limits and its image."""

from __future__ import annotations

import math
from operator import mul

import numpy as np

from rcnn_deploy.core.boxes import box_iou
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.files.limits import MAX_COORDINATE, MAX_OUTLINE_PIXELS, MAX_POINTS
from rcnn_deploy.data.labels.entries import Label
from rcnn_deploy.data.labels.geometry import Box, Polygon, rasterise
from rcnn_deploy.data.problems import Problems

EMPTY = "Objects with no area were skipped"
OUTSIDE = "Objects outside their image were skipped"
CLIPPED = "Objects reach outside their image and were clipped"
WRONG_BOX = "Stated boxes disagree with their masks; the masks' extents were used"
SHORT_PART = "Polygon parts with under 3 points were skipped"


def fit_label(label: Label, height: int, width: int, file: str, problems: Problems) -> bool:
    """Set the label's box, inside the image. Return False, with a note, if nothing is left."""
    parts = label.segmentation if isinstance(label.segmentation, tuple) else ()
    if any(len(part) < 6 for part in parts):
        label.segmentation = parts = tuple(part for part in parts if len(part) >= 6)
        problems.add(SHORT_PART if parts else EMPTY, file)
        if not parts:
            return False
    box = label.extent
    if parts:
        check_polygons(parts, box, file)
    if box[2] <= box[0] or box[3] <= box[1]:
        problems.add(EMPTY, file)
        return False
    inside = (max(box[0], 0.0), max(box[1], 0.0), min(box[2], width), min(box[3], height))
    # Tools let a vertex stray a pixel past the edge.
    clipped = max(-box[0], -box[1], box[2] - width, box[3] - height) > 1
    if inside[2] <= inside[0] or inside[3] <= inside[1]:
        problems.add(OUTSIDE, file)
        return False
    if parts and (inside != box or _may_miss_every_pixel(parts, box)):
        pixels = rasterise(parts, height, width).box()
        if pixels[2] == 0:
            problems.add(OUTSIDE if clipped else EMPTY, file)
            return False
        if clipped:
            # A slanted outline that leaves the image can take the other edges in with it.
            near = [a if abs(a - b) <= 1 else b for a, b in zip(inside, pixels, strict=True)]
            inside = (near[0], near[1], near[2], near[3])
    if clipped:
        problems.add(CLIPPED, file)
    if label.segmentation and label.box and _disagree(label.box, box):
        problems.add(WRONG_BOX, file)
    label.box = inside
    return True


def check_polygons(parts: tuple[Polygon, ...], box: Box, file: object) -> None:
    """Refuse polygons, of extent `box`, that pycocotools could not rasterise in bounded memory."""
    points = sum(map(len, parts)) // 2
    if points > MAX_POINTS:
        raise InputError(
            f"{file} has an object with {points:,} points, over the limit of {MAX_POINTS:,}. "
            "Simplify its outline, or store it as a mask."
        )
    if math.isnan(sum(map(sum, parts))) or max(map(abs, box)) > MAX_COORDINATE:
        raise InputError(
            f"{file} has a polygon with a coordinate that is not a number within "
            f"±{MAX_COORDINATE:,}. Correct it, or export again."
        )
    if points * max(box[2] - box[0], box[3] - box[1]) > MAX_OUTLINE_PIXELS:
        corners = (np.reshape(part, (-1, 2)) for part in parts)
        length = sum(np.abs(xy - np.roll(xy, 1, axis=0)).max(axis=1).sum() for xy in corners)
        if length > MAX_OUTLINE_PIXELS:
            raise InputError(
                f"{file} has an outline {length:,.0f} pixels long, over the limit of "
                f"{MAX_OUTLINE_PIXELS:,}. Simplify it, or store it as a mask."
            )


def _may_miss_every_pixel(parts: tuple[Polygon, ...], box: Box) -> bool:
    """Whether the first part is so thin that only rasterising tells if it covers a pixel."""
    values = parts[0].tolist()
    xs, ys = values[0::2], values[1::2]
    twice_area = sum(map(mul, xs, ys[1:] + ys[:1])) - sum(map(mul, ys, xs[1:] + xs[:1]))
    return abs(twice_area) < 6 * (box[2] - box[0] + box[3] - box[1])


def _disagree(stated: Box, actual: Box) -> bool:
    far = max(abs(a - b) for a, b in zip(stated, actual, strict=True)) > 2
    return far and box_iou(stated, actual).item() < 0.8
