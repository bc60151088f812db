"""Pillow's bilinear resize of uint8 images, to the last grey level."""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.network.preprocess.integers import as_float, at_least, divide

# Its weights are whole numbers that sum to this.
_ONE = 2**22
# A weighted sum has 30 bits and float32 has 24, so a weight's lowest byte is summed apart.
_BYTE = 256


def resample(lines: tf.Tensor, source: tf.Tensor, target: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """Resize [batch, source, N] to `target` lines, and return float32 [batch, target, N].

    steps: int64, counting from 0 up to `target`.
    """
    indices, weights = _triangles(source, target, steps)
    high = weights // _BYTE
    halves = tf.cast(tf.stack([high, weights - high * _BYTE], 1), tf.float32)
    sums = tf.matmul(halves[None], tf.cast(tf.gather(lines, indices, axis=1), tf.float32))
    upper, lower = tf.unstack(sums, 2, axis=2)
    return tf.floor((upper + tf.floor(lower * (1 / _BYTE))) * (_BYTE / _ONE) + 0.5)


def _triangles(
    source: tf.Tensor, target: tf.Tensor, steps: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The lines that each step mixes, and their weights: both int64 [steps, taps].

    A triangle reaches one line each way, of the source or the target, whichever is coarser.
    Lengths count in 1 / (2 × target) of a source line, which makes them whole.
    """
    reach = 2 * tf.maximum(source, target)
    odd = 2 * steps[:, None] + 1
    first = tf.maximum(divide(odd, source, 2 * target, target - reach)[0], 0)
    taps = divide(reach, 1, target, target - 1)[0]
    indices = first + tf.range(taps)
    offsets = (2 * indices + 1) * target - odd * source
    heights = tf.maximum(tf.minimum(reach - offsets, reach + offsets), 0)
    heights *= at_least(source - 1, indices)
    # Their sum must fit 32 bits. This divides by 1 unless a side has some 100,000 pixels or more.
    heights //= tf.cast(as_float(reach) * as_float(taps) * 2.0**-28, tf.int64) + 1
    total = tf.reduce_sum(heights, 1, keepdims=True)
    return tf.minimum(indices, source - 1), divide(heights, 2 * _ONE, 2 * total, total)[0]
