"""An object's segmentation, as COCO's polygons or run lengths, rasterised by pycocotools."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from pycocotools import mask as coco_mask

from rcnn_deploy.core.boxes import Box
from rcnn_deploy.core.masks import Polygon, PolygonMask, RleMask, run_lengths

Points: TypeAlias = list[tuple[float, float]]
Segmentation: TypeAlias = "tuple[Polygon, ...] | RleMask"


def as_mask(segmentation: Segmentation, size: tuple[int, int]) -> RleMask | PolygonMask:
    if not isinstance(segmentation, RleMask):
        return PolygonMask(segmentation, size)
    if (own := (segmentation.height, segmentation.width)) != size:
        raise ValueError(f"the mask's size is {own}, not {size}")
    return segmentation


def rasterise(segmentation: Segmentation, height: int, width: int) -> RleMask:
    return as_mask(segmentation, (height, width)).encoded()


def union(masks: Iterable[RleMask]) -> RleMask:
    return RleMask.from_coco(coco_mask.merge([runs.coco() for runs in masks]))


def without(mask: RleMask, holes: RleMask) -> RleMask:
    shared = RleMask.from_coco(coco_mask.merge([mask.coco(), holes.coco()], intersect=True))
    edges = [np.cumsum(run_lengths(runs.counts)) for runs in (mask, shared)]
    return RleMask.from_edges(np.concatenate(edges), mask.height, mask.width)


def shares_inside(mask: RleMask, regions: Sequence[RleMask]) -> list[float]:
    """The share of the mask's pixels that lies in each region."""
    as_crowds = [True] * len(regions)  # For a crowd, COCO's IoU is over the mask's own area.
    shares = coco_mask.iou([mask.coco()], [region.coco() for region in regions], as_crowds)
    return np.ravel(shares).tolist()


def extent(segmentation: Segmentation) -> Box:
    if isinstance(segmentation, RleMask):
        return segmentation.box()
    values = array("d", b"".join(segmentation)).tolist()
    xs, ys = values[0::2], values[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def bounds(points: Iterable[Sequence[float]]) -> Box:
    return extent((polygon(points),))


def polygon(points: Iterable[Sequence[float]]) -> Polygon:
    return array("d", [value for point in points for value in point])


def rectangle(box: Box, angle: float = 0.0) -> Polygon:
    """The corners of `box`, turned clockwise about its centre by `angle` radians."""
    x1, y1, x2, y2 = box
    corners = [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
    return polygon(turn(corners, (x1 + x2) / 2, (y1 + y2) / 2, angle) if angle else corners)


def ellipse(x: float, y: float, radius_x: float, radius_y: float, angle: float = 0.0) -> Polygon:
    """A polygon within a tenth of a pixel of the ellipse, with a vertex at each axis's ends."""
    radius = min(max(abs(radius_x), abs(radius_y), 1), 1e5)
    count = 4 * math.ceil(math.pi / math.acos(1 - 0.1 / radius) / 4)
    phases = [math.tau * step / count for step in range(count)]
    points = [(x + radius_x * math.cos(phase), y + radius_y * math.sin(phase)) for phase in phases]
    return polygon(turn(points, x, y, angle) if angle else points)


def turn(points: Points, x: float, y: float, angle: float) -> Points:
    """Turn clockwise about (x, y) by `angle` radians."""
    cos, sin = math.cos(angle), math.sin(angle)
    return [
        (x + (px - x) * cos - (py - y) * sin, y + (px - x) * sin + (py - y) * cos)
        for px, py in points
    ]
