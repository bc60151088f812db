"""OpenCV's bilinear resize of uint8 images, to the last grey level.

Its weights are whole numbers of 2048ths, and it drops low bits at three points on the way.
"""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.network.preprocess.integers import divide, nearest_float

_ONE = 2048


def across(lines: tf.Tensor, source: tf.Tensor, target: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """Resize uint8 [batch, source, N] to `target` lines, of float32 in 128ths of a grey level.

    steps: int64, counting from 0 up to `target`.
    """
    left, right = (
        tf.cast(tf.gather(lines, index, axis=1), tf.float32) * (weight * (128 / _ONE))
        for index, weight in _neighbours(source, target, steps)
    )
    return tf.floor(left + right)


def down(lines: tf.Tensor, source: tf.Tensor, target: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """Resize the results of `across` along the other axis, to float32 grey levels."""
    # A product has 26 bits and float32 has 24, so a weight's lowest five bits are taken apart.
    quarters = []
    for index, weight in _neighbours(source, target, steps):
        line, high = tf.gather(lines, index, axis=1), tf.floor(weight * (1 / 32))
        low = tf.floor(line * (weight * (1 / 32) - high))
        quarters.append(tf.floor((line * high + low) * (1 / _ONE)))
    return tf.floor((quarters[0] + quarters[1]) * 0.25 + 0.5)


def _neighbours(
    source: tf.Tensor, target: tf.Tensor, steps: tf.Tensor
) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """The two lines that each step mixes, int64 [steps], and their weights, float32 [steps, 1].

    OpenCV rounds a position to float32 before it takes the fraction, which can tip a weight.
    """
    after, rest = divide(2 * steps + 1, source, 2 * target, target)
    position = nearest_float(after - 1, rest, 2 * target)
    before = tf.floor(position)
    share, first = (position - before)[:, None], tf.cast(before, tf.int64)
    return [
        (tf.maximum(tf.minimum(index, source - 1), 0), tf.round(weight * _ONE))
        for index, weight in ((first, 1 - share), (first + 1, share))
    ]
