"""Box arithmetic on tensors. Boxes are float32 [..., (x1, y1, x2, y2)]."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from rcnn_deploy.core.spec.stages import DeltaSpec


def apply_deltas(
    spec: DeltaSpec, boxes: tf.Tensor, deltas: tf.Tensor, scale: Sequence[float]
) -> tf.Tensor:
    """Move and stretch `boxes` by deltas [..., (dx, dy, log dw, log dh)] × `scale`."""
    near, far = tf.split(boxes, 2, -1)
    shift, stretch = tf.split(deltas * tf.constant(scale, tf.float32), 2, -1)
    size = far - near
    centre = near + (0.5 + shift) * size
    if spec.limit_shrinking:
        stretch = tf.maximum(stretch, -spec.max_size_delta)
    half = 0.5 * size * tf.exp(tf.minimum(stretch, spec.max_size_delta))
    return tf.concat([centre - half, centre + half], -1)


def deltas_between(boxes: tf.Tensor, targets: tf.Tensor, scale: Sequence[float]) -> tf.Tensor:
    """The inverse of `apply_deltas`; finite even for boxes of no size."""
    (near, far), (target_near, target_far) = tf.split(boxes, 2, -1), tf.split(targets, 2, -1)
    size, target_size = tf.maximum(far - near, 0.01), tf.maximum(target_far - target_near, 0.01)
    shift = (target_near + target_far - near - far) / (2 * size)
    return tf.concat([shift, tf.math.log(target_size / size)], -1) / tf.constant(scale, tf.float32)


def clip(boxes: tf.Tensor, near: tf.Tensor, far: tf.Tensor) -> tf.Tensor:
    """Hold boxes between the points `near` and `far`, each float32 [..., (x, y)]."""
    return tf.maximum(tf.minimum(boxes, both_corners(far)), both_corners(near))


def shorter_sides(boxes: tf.Tensor) -> tf.Tensor:
    near, far = tf.split(boxes, 2, -1)
    return tf.reduce_min(far - near, -1)


def both_corners(point: tf.Tensor) -> tf.Tensor:
    """[..., (x, y)] to [..., (x, y, x, y)]."""
    return tf.concat([point, point], -1)


def as_point(size: tf.Tensor) -> tf.Tensor:
    """int32 [(height, width)] to float32 [(x, y)]."""
    return tf.cast(tf.gather(size, [1, 0]), tf.float32)


def take(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Pick int32 [batch, K] from each image's [batch, N, ...], as one plain Gather."""
    batch, count = tf.shape(values)[0], tf.shape(values)[1]
    flat = tf.reshape(values, [-1, *values.shape[2:]])
    return tf.gather(flat, indices + tf.range(batch)[:, None] * count)
