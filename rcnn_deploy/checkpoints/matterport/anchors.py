"""The settings behind the anchors that the TensorFlow 2 forks leave in a training checkpoint."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from rcnn_deploy.checkpoints.tensor_files.hdf5 import ArrayFile
from rcnn_deploy.core.spec import MAX_SIDE

MAX_ANCHOR_VALUES = 2**27
_STRIDES = (4, 8, 16, 32, 64)


class TrainingAnchors(NamedTuple):
    canvas: int
    settings: dict[str, Any]  # by Matterport's keys


def read_training_anchors(
    file: ArrayFile, paths: list[str], per_cell: int
) -> TrainingAnchors | None:
    """None unless the first of `paths` holds Matterport's anchors for a square canvas."""
    shape = file.shapes[paths[0]] if paths else (0,)
    if not 0 < math.prod(shape) <= MAX_ANCHOR_VALUES:
        return None
    boxes = file.read(paths[0]).reshape(-1, shape[-2], 4)[0]
    if not np.isfinite(boxes).all():
        return None
    for canvas in range(64, MAX_SIDE + 1, 64):
        for stride in (1, 2):
            counts = [per_cell * math.ceil(canvas / step / stride) ** 2 for step in _STRIDES]
            if sum(counts) == len(boxes) and (found := _recover(boxes, canvas, stride, counts)):
                return found
    return None


def _recover(
    boxes: np.ndarray, canvas: int, stride: int, counts: list[int]
) -> TrainingAnchors | None:
    """boxes: [N, (y1, x1, y2, x2)], normalised, by level, row, column and ratio."""
    per_cell = counts[0] // (canvas // _STRIDES[0] // stride) ** 2
    starts = np.cumsum([0, *counts[:-1]])
    # Each level's first cell is centred on the origin, so its near corner is minus half its size.
    first = boxes[starts[:, None] + np.arange(per_cell)].astype(np.float64) * (canvas - 1)
    heights, widths = -2 * first[..., 0], -2 * first[..., 1]
    if (first[..., :2] >= 0).any() or not np.allclose(first[..., 2:] + 1, -first[..., :2], 0, 0.01):
        return None
    scales, ratios = np.sqrt(heights * widths), widths / heights
    if not (np.allclose(scales, scales[:, :1]) and np.allclose(ratios, ratios[:1])):
        return None
    sizes = {"RPN_ANCHOR_SCALES": _tidy(scales[:, 0]), "RPN_ANCHOR_RATIOS": _tidy(ratios[0])}
    return TrainingAnchors(canvas, sizes | {"RPN_ANCHOR_STRIDE": stride})


def _tidy(values: np.ndarray) -> tuple[float, ...]:
    """Rounded to the digits that float32 vouches for, which gives back the numbers as typed."""
    return tuple(float(f"{value:.6g}") for value in values)
