"""The five losses. A label is positive for an object, 0 for background and -1 for neither."""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.network.geometry import take

LOSS_NAMES = ("rpn_class", "rpn_box", "class", "box", "mask")
SMOOTH_BELOW = 1 / 9


def objectness_loss(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    targets = tf.cast(labels > 0, tf.float32)
    return _mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), labels >= 0, labels >= 0)


def class_loss(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    each = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(labels, 0), logits)
    return _mean(each, labels >= 0, labels >= 0)


def box_loss(deltas: tf.Tensor, targets: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Smooth L1 over the positives, divided by all samples, so each positive weighs the same."""
    error = tf.abs(deltas - targets)
    each = tf.where(error < SMOOTH_BELOW, 0.5 * error**2 / SMOOTH_BELOW, error - SMOOTH_BELOW / 2)
    return _mean(tf.reduce_sum(each, -1), labels > 0, labels >= 0)


def own_class_deltas(deltas: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """[N, classes, 4] to [N, 4], for labels [N]."""
    return take(deltas, tf.maximum(labels - 1, 0)[:, None])[:, 0]


def mask_loss(logits: tf.Tensor, targets: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    each = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), [1, 2])
    return _mean(each, labels > 0, labels > 0)


def _mean(losses: tf.Tensor, summed: tf.Tensor, counted: tf.Tensor) -> tf.Tensor:
    count = tf.maximum(tf.reduce_sum(tf.cast(counted, tf.float32)), 1.0)
    return tf.reduce_sum(tf.where(summed, losses, 0.0)) / count
