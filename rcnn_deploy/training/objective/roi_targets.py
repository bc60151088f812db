"""Which ROIs the heads train on, and what they should say of each."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from rcnn_deploy.network.geometry import take
from rcnn_deploy.training.batching.compact_masks import COMPACT_MASK


class Rois(NamedTuple):
    """Each image's sampled ROIs, positives first."""

    boxes: tf.Tensor  # float32 [batch, R, 4]
    labels: tf.Tensor  # int32 [batch, R]: 1 + class id, 0 for background, -1 for padding
    objects: tf.Tensor  # int32 [batch, R], the object that each overlaps most
    overlaps: tf.Tensor  # float32 [batch, R], its IoU with that object


def sample_rois(
    proposals: tf.Tensor,
    boxes: tf.Tensor,
    class_ids: tf.Tensor,
    crowds: tf.Tensor,
    count: int,
    seed: tf.Tensor,
    positive_iou: float = 0.5,
) -> Rois:
    """Draw `count` ROIs an image, at most a third of them positive.

    proposals, boxes and crowds are zero-padded [batch, N, 4]; class_ids is -1 on padding. The
    objects' own boxes join the proposals, so there are positives from the first step.
    """
    padding = tf.zeros([tf.shape(boxes)[0], count, 4])
    rois = tf.stop_gradient(tf.concat([proposals, boxes, padding], 1))
    # An object's own box is positive unmeasured, which spares a table of objects × objects.
    matched = tf.reduce_max(_iou(proposals, boxes, class_ids), 2) >= positive_iou
    on_crowd = tf.reduce_max(_intersections(proposals, crowds), 2) > 0
    own = (class_ids >= 0) & (_areas(boxes) > 0)
    positive = tf.pad(tf.concat([matched, own], 1), [[0, 0], [0, count]])
    negative = ~matched & ~on_crowd & (_areas(proposals) > 0)
    negative = tf.pad(negative, [[0, 0], [0, tf.shape(boxes)[1] + count]])

    lots = tf.random.stateless_uniform(tf.shape(positive), seed, 1.0, 2.0)
    cut = tf.math.top_k(tf.where(positive, lots, 0.0), count // 3).values[:, -1:]
    priority = tf.where(positive & (lots >= cut), lots + 2, tf.where(negative, lots, 0.0))
    priority, chosen = tf.math.top_k(priority, count)
    rois = take(rois, chosen)
    overlaps = _iou(rois, boxes, class_ids)
    objects = tf.argmax(overlaps, 2, tf.int32)
    labels = tf.where(priority > 2, 1 + take(class_ids, objects), tf.where(priority > 0, 0, -1))
    return Rois(rois, labels, objects, tf.reduce_max(overlaps, 2))


def mask_targets(masks: tf.Tensor, extents: tf.Tensor, rois: tf.Tensor, size: int) -> tf.Tensor:
    """Each ROI's view of its object: float32 [N, size, size], 0 or 1.

    masks: uint8 [N, COMPACT_MASK, COMPACT_MASK], each covering its row of `extents` [N, 4].
    """
    steps = (tf.range(size, dtype=tf.float32) + 0.5) / size

    def resampling(axis: int) -> tf.Tensor:
        """The bilinear weights [N, size, COMPACT_MASK] along one axis; zero off the extent."""
        start, end = rois[:, axis, None], rois[:, axis + 2, None]
        near, far = extents[:, axis, None], extents[:, axis + 2, None]
        share = (start + (end - start) * steps - near) / tf.maximum(far - near, 1e-6)
        cells = tf.clip_by_value(share * COMPACT_MASK - 0.5, 0, COMPACT_MASK - 1)
        distance = tf.abs(cells[..., None] - tf.range(COMPACT_MASK, dtype=tf.float32))
        return (
            tf.nn.relu(1 - distance) * tf.cast((share >= 0) & (share <= 1), tf.float32)[..., None]
        )

    seen = tf.matmul(resampling(1) @ tf.cast(masks, tf.float32), resampling(0), transpose_b=True)
    return tf.cast(seen >= 127.5, tf.float32)


def _iou(rois: tf.Tensor, boxes: tf.Tensor, class_ids: tf.Tensor) -> tf.Tensor:
    """float32 [batch, ROIs, objects]; 0 with padding."""
    shared = _intersections(rois, boxes)
    unions = _areas(rois)[:, :, None] + _areas(boxes)[:, None] - shared
    return tf.math.divide_no_nan(shared, unions) * tf.cast(class_ids >= 0, tf.float32)[:, None]


def _intersections(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    near = tf.maximum(first[:, :, None, :2], second[:, None, :, :2])
    far = tf.minimum(first[:, :, None, 2:], second[:, None, :, 2:])
    return tf.reduce_prod(tf.nn.relu(far - near), -1)


def _areas(boxes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(tf.nn.relu(boxes[..., 2:] - boxes[..., :2]), -1)
