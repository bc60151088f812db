"""Anchors, worked out from their index, so that no table of them is ever stored."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.spec.stages import AnchorSpec


def anchors_at(spec: AnchorSpec, indices: tf.Tensor, canvas_size: tf.Tensor) -> tf.Tensor:
    """Return float32 [..., (x1, y1, x2, y2)], canvas pixels.

    indices: int32 [...], counting by level, row, column and ratio, as the RPN's outputs do.
    canvas_size: int32 [(height, width)].
    """
    ratios = len(spec.anchor_ratios)
    strides = np.array([spec.anchor_stride << level for level in spec.rpn_levels], np.int32)
    rows, columns = ((canvas_size[axis] + (strides - 1)) // strides for axis in (0, 1))
    starts = tf.cumsum(rows * columns, exclusive=True)

    cells = indices // ratios
    levels = tf.reduce_sum(tf.cast(cells[..., None] >= starts, tf.int32), -1) - 1
    cell_in_level, width = cells - tf.gather(starts, levels), tf.gather(columns, levels)
    row = cell_in_level // width
    position = tf.cast(tf.stack([cell_in_level - row * width, row], -1), tf.float32)
    if spec.anchor_position == "centre":
        position += 0.5
    centres = position * tf.gather(strides.astype(np.float32), levels)[..., None]
    corners = tf.gather(_corners(spec), levels * ratios + indices - cells * ratios)
    return tf.concat([centres, centres], -1) + corners


def _corners(spec: AnchorSpec) -> np.ndarray:
    """float32 [levels × ratios, (x1, y1, x2, y2)], around the origin."""
    sizes = np.array([spec.anchor_sizes[level - 2] for level in spec.rpn_levels])
    root = np.sqrt(spec.anchor_ratios)
    half = (sizes[:, None, None] * np.stack([root, 1 / root], -1) / 2).reshape(-1, 2)
    return np.concatenate([-half, half - spec.corner_offset], -1).astype(np.float32)


def count_anchors(spec: AnchorSpec, height: int, width: int) -> int:
    strides = [spec.anchor_stride << level for level in spec.rpn_levels]
    return len(spec.anchor_ratios) * sum(
        -height // stride * (-width // stride) for stride in strides
    )
