"""Anchors, worked out from their index, so that no table of them is ever stored."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.spec.stages import AnchorSpec


def anchors_at(spec: AnchorSpec, indices: tf.Tensor, canvas_size: tf.Tensor) -> tf.Tensor:
    """Return float32 [..., (x1, y1, x2, y2)], canvas pixels.

    indices: int32 [...], counting by level, row, column, scale and ratio, as the RPN's outputs do.
    canvas_size: int32 [(height, width)].
    """
    ratios = spec.anchors_per_cell
    rows, columns = grid_sizes(spec, canvas_size)
    starts = tf.cumsum(rows * columns, exclusive=True)

    cells = indices // ratios
    levels = tf.reduce_sum(tf.cast(cells[..., None] >= starts, tf.int32), -1) - 1
    cell_in_level, width = cells - tf.gather(starts, levels), tf.gather(columns, levels)
    row = cell_in_level // width
    position = tf.cast(tf.stack([cell_in_level - row * width, row], -1), tf.float32)
    if spec.anchor_position == "centre":
        position += 0.5
    if spec.anchor_spacing == "canvas":
        spacing = tf.stack([canvas_size[1] // columns, canvas_size[0] // rows], 1)
        centres = position * tf.gather(tf.cast(spacing, tf.float32), levels)
    else:
        centres = position * tf.gather(_strides(spec).astype(np.float32), levels)[..., None]
    corners = tf.gather(_corners(spec), levels * ratios + indices - cells * ratios)
    return tf.concat([centres, centres], -1) + corners


def grid_sizes(spec: AnchorSpec, canvas_size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """How many rows and columns of anchors there are, each int32 [levels]."""
    strides = _strides(spec)
    rows, columns = ((canvas_size[axis] + (strides - 1)) // strides for axis in (0, 1))
    return rows, columns


def _strides(spec: AnchorSpec) -> np.ndarray:
    return np.array([spec.anchor_stride << level for level in spec.rpn_levels], np.int32)


def _corners(spec: AnchorSpec) -> np.ndarray:
    """float32 [levels × scales × ratios, (x1, y1, x2, y2)], around the origin."""
    sizes: np.ndarray = np.outer(spec.anchor_sizes, spec.anchor_scales)
    if spec.anchor_corrections:
        sizes = sizes * np.reshape(spec.anchor_corrections, sizes.shape)
    sizes = sizes[[level - 2 for level in spec.rpn_levels]].ravel()
    root = np.sqrt(spec.anchor_ratios)
    half = (sizes[:, None, None] * np.stack([root, 1 / root], -1) / 2).reshape(-1, 2)
    if spec.anchor_rounding:
        half = np.rint(half.astype(np.float32))
    return np.concatenate([-half, half - spec.corner_offset], -1).astype(np.float32)


def count_anchors(spec: AnchorSpec, height: int, width: int) -> int:
    strides = _strides(spec).tolist()
    return spec.anchors_per_cell * sum(-height // s * (-width // s) for s in strides)
