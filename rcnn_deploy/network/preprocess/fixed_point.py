"""OpenCV's bilinear resize of uint8 images, to the last grey level.

Its weights are whole numbers of 2048ths, and it drops low bits at three points on the way.
"""

from __future__ import annotations

import tensorflow as tf

_ONE = 2048
# A position is worked out in whole numbers of one over this, since TensorRT has no float64.
_UNIT = 2**40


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
    lines = tf.cast(lines, tf.int32)  # A product has 26 bits, and float32 has 24.
    above, below = (
        tf.gather(lines, index, axis=1) * tf.cast(weight, tf.int32) // (32 * _ONE)
        for index, weight in _neighbours(source, target, steps)
    )
    # Each of those is a whole number of quarters.
    return tf.floor(tf.cast(above + below, tf.float32) * 0.25 + 0.5)


def _neighbours(
    source: tf.Tensor, target: tf.Tensor, steps: tf.Tensor
) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """The two lines that each step mixes, int64 [steps], and their weights, float32 [steps, 1].

    OpenCV rounds a position to float32 before it takes the fraction, which can tip a weight.
    """
    numerator = (2 * steps + 1) * source + target  # One too high, so as to stay positive.
    whole = numerator // (2 * target)
    fraction = (numerator - whole * 2 * target) * _UNIT // (2 * target)
    position = tf.cast((whole - 1) * _UNIT + fraction, tf.float32) * (1 / _UNIT)
    before = tf.floor(position)
    share, first = (position - before)[:, None], tf.cast(before, tf.int64)
    return [
        (tf.maximum(tf.minimum(index, source - 1), 0), tf.round(weight * _ONE))
        for index, weight in ((first, 1 - share), (first + 1, share))
    ]
