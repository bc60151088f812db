"""The RPN's head at the sampled anchors alone, which spares its gradient over whole maps."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from rcnn_deploy.network.geometry import take
from rcnn_deploy.network.layers.rpn import RpnHead
from rcnn_deploy.network.model import StageOutputs


def predictions_at(
    rpn: RpnHead, outputs: StageOutputs, anchor_ids: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """float32 logits [batch, N] and deltas [batch, N, 4], for int32 `anchor_ids` [batch, N]."""
    spec = rpn.spec
    if not spec.rpn_reads_patches:
        return take(outputs.rpn_logits, anchor_ids), take(outputs.rpn_deltas, anchor_ids)
    patches = _patches(rpn.levels_of(outputs.maps), anchor_ids // spec.anchors_per_cell)
    logits, deltas = rpn.predict([patches], tf.shape(anchor_ids)[0])
    # Each patch gave all of its cell's anchors, of which one was sampled.
    first = tf.range(tf.shape(anchor_ids)[1]) * spec.anchors_per_cell
    own = first + anchor_ids % spec.anchors_per_cell
    return take(logits, own), take(deltas, own)


def _patches(maps: list[tf.Tensor], cells: tf.Tensor) -> tf.Tensor:
    """[batch × N, 3 × 3 × channels] around `cells` [batch, N], counted by level, row and column."""
    channels, batch = maps[0].shape[-1], tf.shape(cells)[0]
    heights, widths = (tf.stack([tf.shape(each)[axis] for each in maps]) for axis in (1, 2))
    starts = tf.cumsum(heights * widths, exclusive=True)
    levels = tf.reduce_sum(tf.cast(cells[..., None] >= starts, tf.int32), -1, keepdims=True) - 1
    start, height, width = (tf.gather(each, levels) for each in (starts, heights, widths))

    down, across = np.indices([3, 3], np.int32).reshape(2, -1) - 1
    in_level = cells[..., None] - start
    row, column = in_level // width + down, in_level % width + across
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    rows = batch * start + (tf.range(batch)[:, None, None] * height + row) * width + column
    table = tf.concat([tf.reshape(each, [-1, channels]) for each in maps], 0)
    pixels = tf.gather(table, tf.where(inside, rows, 0)) * tf.cast(inside, table.dtype)[..., None]
    return tf.reshape(pixels, [-1, 9 * channels])
