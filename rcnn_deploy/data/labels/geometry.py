"""An object's segmentation, as COCO's polygons or run lengths, rasterised by pycocotools."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from pycocotools import mask as coco_mask

from rcnn_deploy.core.masks import decode, encode_edges, run_lengths

Box: TypeAlias = tuple[float, float, float, float]
# x1, y1, x2, y2, ... in float64: pycocotools rounds at tenths, where float32 would move pixels.
Polygon: TypeAlias = "array[float]"
Points: TypeAlias = list[tuple[float, float]]


@dataclass(frozen=True, slots=True)
class Runs:
    """A mask as COCO's compressed run lengths, which go down each column in turn."""

    counts: str
    height: int
    width: int

    @classmethod
    def from_coco(cls, rle: Any) -> Runs:
        return cls(rle["counts"].decode("ascii"), *rle["size"])

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Runs:
        return cls.from_coco(coco_mask.encode(np.asfortranarray(mask, np.uint8)))

    @classmethod
    def from_edges(cls, edges: np.ndarray, height: int, width: int) -> Runs:
        return cls(encode_edges(edges, height, width)["counts"], height, width)

    def coco(self) -> dict[str, Any]:
        return {"size": [self.height, self.width], "counts": self.counts}

    def box(self) -> Box:
        """The extent of the mask; all zeros if it is empty."""
        x, y, width, height = coco_mask.toBbox(self.coco()).tolist()
        return x, y, x + width, y + height

    def crop(self) -> tuple[np.ndarray, tuple[int, int]]:
        """bool [rows, columns] of the mask's extent, and its (top, left). 1x1 if empty."""
        patch = decode(self.coco())
        pixels = patch.pixels if patch.pixels.size else np.zeros((1, 1), bool)
        return pixels, (patch.top, patch.left)

    def mask(self) -> np.ndarray:
        """bool [height, width]."""
        lengths = run_lengths(self.counts)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(-1, self.height).T


Segmentation: TypeAlias = "tuple[Polygon, ...] | Runs"


def rasterise(segmentation: Segmentation, height: int, width: int) -> Runs:
    if isinstance(segmentation, Runs):
        runs = segmentation
        if (runs.height, runs.width) != (height, width):
            raise ValueError(f"the mask is {runs.width}x{runs.height}, not {width}x{height}")
        return runs
    parts = coco_mask.frPyObjects([part.tolist() for part in segmentation], height, width)
    return Runs.from_coco(coco_mask.merge(parts))


def union(masks: Iterable[Runs]) -> Runs:
    return Runs.from_coco(coco_mask.merge([runs.coco() for runs in masks]))


def without(mask: Runs, holes: Runs) -> Runs:
    shared = Runs.from_coco(coco_mask.merge([mask.coco(), holes.coco()], intersect=True))
    edges = [np.cumsum(run_lengths(runs.counts)) for runs in (mask, shared)]
    return Runs.from_edges(np.concatenate(edges), mask.height, mask.width)


def shares_inside(mask: Runs, regions: Sequence[Runs]) -> list[float]:
    """The share of the mask's pixels that lies in each region."""
    as_crowds = [True] * len(regions)  # For a crowd, COCO's IoU is over the mask's own area.
    shares = coco_mask.iou([mask.coco()], [region.coco() for region in regions], as_crowds)
    return np.ravel(shares).tolist()


def extent(segmentation: Segmentation) -> Box:
    if isinstance(segmentation, Runs):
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
