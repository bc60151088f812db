"""Non-maximum suppression over a batch, in one operator."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from rcnn_deploy.network.geometry import both_corners


def apart(boxes: tf.Tensor, kinds: tf.Tensor, count: int, far: tf.Tensor) -> tf.Tensor:
    """Move each of `count` kinds of box to its own patch of the plane, so one NMS serves all.

    Patches lie on a square grid, not in a row, to keep coordinates small and so exact.
    far: float32 [(x, y)], which no box passes.
    """
    side = math.isqrt(count - 1) + 1
    patches = np.stack(np.divmod(np.arange(count), side), 1).astype(np.float32)
    return boxes + both_corners(tf.gather(patches * (far + 1), kinds))


def wanted_first(wanted: tf.Tensor) -> tf.Tensor:
    """The int32 order that brings bool [batch, K]'s true ones to the front, and swaps no others."""
    return ones_first(tf.cast(wanted, tf.int32), tf.shape(wanted)[1])


def ones_first(flags: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """`count` places in int32 [..., N]: those of its ones in order, and then those of its zeros."""
    total = tf.shape(flags)[flags.shape.rank - 1]
    # With no ties, since CUDA's TopK reorders those past 256 values.
    return tf.math.top_k(tf.cast(flags * total - tf.range(total), tf.float32), count).indices


def suppress(boxes: tf.Tensor, iou_threshold: float, limit: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Keep up to `limit` of each image's boxes [batch, K, 4], which come best first.

    Returns their positions, int32 [batch, limit], and which of those are real, bool.
    """
    # The operator returns scores but not positions. Counting down from K in place of the scores
    # gives the positions back, and leaves no tie for two runtimes to break differently.
    batch, count = tf.shape(boxes)[0], tf.shape(boxes)[1]
    ranks = tf.tile(tf.cast(count - tf.range(count), tf.float32)[None, :, None], [batch, 1, 1])
    kept = tf.image.combined_non_max_suppression(
        boxes[:, :, None], ranks, limit, limit, iou_threshold, clip_boxes=False
    ).nmsed_scores
    real = kept > 0
    return (count - tf.cast(kept, tf.int32)) * tf.cast(real, tf.int32), real
