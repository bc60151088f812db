"""Exact arithmetic on sizes, which gives the same results in every runtime.

WebGPU and TensorRT have no float64. OpenVINO computes int64 in 32 bits, and divides integers as
float32, which is exact only below 2²⁴. So a division is estimated in floats and then corrected. A
product on the way may pass 32 bits and wrap around, because only a small difference of two is used.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

# float32 holds every whole number up to this.
FLOAT_STEPS = 2**24


def as_float(value: tf.Tensor | np.ndarray | int) -> tf.Tensor:
    return tf.cast(value, tf.float32)


def at_least(x: tf.Tensor | int, y: tf.Tensor | np.ndarray | int) -> tf.Tensor:
    """1 where x ≥ y, or else 0. tf2onnx makes `<` and `>` compare integers as float32."""
    return tf.cast(tf.greater_equal(tf.cast(x, tf.int64), y), tf.int64)


def divide(
    x: tf.Tensor,
    y: tf.Tensor | np.ndarray | int,
    by: tf.Tensor | int,
    plus: tf.Tensor | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The quotient and the remainder of (x × y + plus) / by, in int64.

    In 32 bits, x × y may reach 2⁵¹, and `by` and `plus` 2²⁹.
    """
    estimate = tf.cast(as_float(x) * as_float(y) / as_float(by), tf.int64)
    rest = (x * y if plus is None else x * y + plus) - estimate * by
    correction = tf.cast(tf.round(as_float(rest) / as_float(by)), tf.int64)
    rest -= correction * by
    too_high = at_least(-1, rest)
    return estimate + correction - too_high, rest + too_high * by


def leading_bit(x: tf.Tensor) -> tf.Tensor:
    """The largest power of two in each int64 below 2³⁰; 0 for 0.

    In two rounds, because TensorRT allows 64 elements in a tensor that a shape depends on.
    """
    powers = 64 ** np.arange(5, dtype=np.int64)
    coarse = tf.reduce_max(at_least(x[..., None], powers) * powers, -1, keepdims=True)
    powers = coarse * 2 ** np.arange(6, dtype=np.int64)
    return tf.reduce_max(at_least(x[..., None], powers) * powers, -1)


def nearest_float(whole: tf.Tensor | int, rest: tf.Tensor, by: tf.Tensor) -> tf.Tensor:
    """whole + rest / by in float32, rounded only once. `rest` is less than `by`.

    A plain division is not enough, as OpenVINO multiplies by the reciprocal, which rounds twice.
    """
    digits, rest = divide(rest, FLOAT_STEPS, by)
    fraction = as_float(digits) * (1 / FLOAT_STEPS)
    rounded = as_float(whole) + fraction
    excess = rounded - as_float(whole) - fraction  # This is exact.
    return rounded - (excess - as_float(rest) / as_float(by) * (1 / FLOAT_STEPS))
