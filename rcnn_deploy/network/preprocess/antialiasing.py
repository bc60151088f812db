"""Pillow's bilinear resize of uint8 images, to the last grey level."""

from __future__ import annotations

import tensorflow as tf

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
    centres = (2 * steps[:, None] + 1) * source
    first = tf.maximum(centres - reach + target, 0) // (2 * target)
    indices = first + tf.range((reach + target - 1) // target)
    offsets = (2 * indices + 1) * target - centres
    heights = tf.maximum(tf.minimum(reach - offsets, reach + offsets), 0)
    heights *= tf.cast(indices < source, tf.int64)
    total = tf.reduce_sum(heights, 1, keepdims=True)
    return tf.minimum(indices, source - 1), (2 * _ONE * heights + total) // (2 * total)
