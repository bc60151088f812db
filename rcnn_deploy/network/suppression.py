"""Non-maximum suppression over a batch, in one operator."""

from __future__ import annotations

import tensorflow as tf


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
