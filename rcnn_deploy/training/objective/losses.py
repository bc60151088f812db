"""The five losses. A label is positive for an object, 0 for background and -1 for neither."""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.network.geometry import take

LOSS_NAMES = ("rpn_class", "rpn_box", "class", "box", "mask")
SMOOTH_BELOW = 1 / 9
# A grade rises from 0 to 1 between these IoUs.
GRADED_FROM, GRADED_TO = 0.25, 0.9


def objectness_loss(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    targets = tf.cast(labels > 0, tf.float32)
    return _mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), labels >= 0, labels >= 0)


def grades(overlaps: tf.Tensor) -> tf.Tensor:
    """The score that a positive ROI should get, so that a whole object outranks its parts."""
    return tf.clip_by_value((overlaps - GRADED_FROM) / (GRADED_TO - GRADED_FROM), 0.0, 1.0)


def class_loss(logits: tf.Tensor, labels: tf.Tensor, shares: tf.Tensor | float = 1.0) -> tf.Tensor:
    """shares: how much of each ROI's target is its label. The rest is background."""
    own, background = (
        tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        for targets in (tf.maximum(labels, 0), tf.zeros_like(labels))
    )
    return _mean(shares * own + (1 - shares) * background, labels >= 0, labels >= 0)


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
