"""Reading a map between its pixels, as ROIAlign and deformable convolutions do."""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.network.units import tag

_ROWS_AT_ONCE = 30_000


def blend(
    rows: tf.Tensor, indices: tf.Tensor, weights: tf.Tensor, taps: int | tf.Tensor
) -> tf.Tensor:
    """Weighted sums of `taps` rows each: [N, 1, channels].

    rows: [pixels, channels]. indices and weights: int32 and float32, with N × `taps` values.
    """
    indices = tf.reshape(indices, [-1, taps])
    weights = tf.cast(tf.reshape(weights, [-1, 1, taps]), rows.dtype)
    if not tf.executing_eagerly():
        return tag(tf.matmul(weights, tf.gather(rows, indices)), Tag.BLEND)
    step = max(_ROWS_AT_ONCE // int(taps), 1)  # All of a batch's rows at once can take gigabytes.
    parts = (slice(start, start + step) for start in range(0, len(indices), step))
    return tf.concat([weights[p] @ tf.gather(rows, indices[p]) for p in parts], 0)
