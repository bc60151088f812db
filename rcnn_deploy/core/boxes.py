"""Geometry of boxes: float32 [N, (x1, y1, x2, y2)], continuous pixels."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

Box = tuple[float, float, float, float]


def box_area(boxes: ArrayLike) -> NDArray[np.float64]:
    """[N]; 0 for a box whose corners are the wrong way round."""
    corners = np.asarray(boxes, np.float64).reshape(-1, 4)
    return np.prod(np.maximum(corners[:, 2:] - corners[:, :2], 0), axis=1)


def box_iou(a: ArrayLike, b: ArrayLike) -> NDArray[np.float64]:
    """Intersection over union, [N, M], of N boxes with M. An empty box overlaps nothing."""
    first = np.asarray(a, np.float64).reshape(-1, 1, 4)
    second = np.asarray(b, np.float64).reshape(1, -1, 4)
    sides = np.minimum(first[..., 2:], second[..., 2:])
    sides -= np.maximum(first[..., :2], second[..., :2])
    shared = np.prod(np.maximum(sides, 0), axis=2)
    union = box_area(first)[:, None] + box_area(second) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)
