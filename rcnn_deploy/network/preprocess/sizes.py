"""The resized image's size, as `core.canvas.place` gives it, but without float64.

`place` rounds side × scale in float64, as Matterport does. A scale is a fraction a / b, so integers
give the same size, except where side × a / b is exactly halfway between two. There, float64's
rounding of a / b may tip it: 9 × (5 / 6) is 7.5 and goes to 8, but 11 × (15 / 22) is a little under
7.5. That rounding is worked out in integers too. Rounding down is tipped in the same way, where the
fraction is a whole number.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.spec.stages import CanvasSpec
from rcnn_deploy.network.preprocess.integers import as_float, at_least, divide, leading_bit

# The leading bit of the longest side that a picture can have.
_TOP_BIT = 2**27
# No canvas has a side this long, so a longer one need not be exact.
_TOO_LONG = 2**22


class _Scale(NamedTuple):
    a: int
    b: tf.Tensor | int
    # How many of its last digits the float64 lies above the one that is nearest to a / b.
    excess: int = 0


def resized_size(spec: CanvasSpec, sides: tf.Tensor) -> tf.Tensor:
    """From int64 [(height, width)] to the same, before the minimum of one pixel."""
    height, width = tf.unstack(sides, 2)
    longest = tf.maximum(height, width)
    scales = _least_scale(max(spec.min_scale, 0.0 if spec.shrink and spec.short_side else 1.0))
    if spec.short_side:
        scales.append(_Scale(spec.short_side, tf.minimum(height, width)))
    wanted = len(scales)
    # `half_up` multiplies by `long_side` first, so nothing tips that.
    if spec.long_side and spec.size_rounding != "half_up":
        scales.append(_Scale(spec.long_side, longest))
    sizes = tf.unstack(_scaled(spec.size_rounding, sides, scales), len(scales))
    size = functools.reduce(tf.maximum, sizes[:wanted])
    if not spec.long_side:
        return size
    if spec.size_rounding == "half_up":
        return tf.minimum(size, divide(sides, 2 * spec.long_side, 2 * longest, longest)[0])
    if spec.size_rounding == "half_even":
        return size + at_least(tf.reduce_max(size), spec.long_side + 1) * (sizes[-1] - size)
    return tf.minimum(size, sizes[-1])


def _least_scale(least: float) -> list[_Scale]:
    a, b = Fraction(least).limit_denominator(_TOP_BIT // math.ceil(least or 1)).as_integer_ratio()
    # Two digits are enough to tip any size.
    return [_Scale(a, b, round(np.clip((least - a / b) / math.ulp(least), -2, 2)))] if a else []


def _scaled(rounding: str, sides: tf.Tensor, scales: list[_Scale]) -> tf.Tensor:
    """The sides at each scale, rounded as from float64: int64 [scales, 2]."""
    a = np.array([[scale.a] for scale in scales], np.int64)
    b = tf.stack([tf.cast(scale.b, tf.int64) for scale in scales])[:, None]
    too_long = tf.cast(as_float(sides) * as_float(a) > as_float(b) * _TOO_LONG, tf.int64)
    halves, rest = divide(sides * (1 - too_long), 2 * a, b)
    below = halves // 2
    past_half = halves - 2 * below
    # Just under a power of two, float64's digits are half the size.
    tip = _tip(scales, b, halves, leading_bit(halves - 1 if rounding == "down" else halves))
    if rounding == "down":
        size = below - at_least(0, rest + past_half) * at_least(-1, tip)
    else:
        tie = below - below // 2 * 2 if rounding == "half_even" else 1
        size = below + past_half * at_least(rest + at_least(tie + tip, 1), 1)
    return size + too_long * _TOO_LONG


def _tip(scales: list[_Scale], b: tf.Tensor, halves: tf.Tensor, top: tf.Tensor) -> tf.Tensor:
    """Whether float64 puts an exact number of `halves` above itself (1), below (-1) or neither.

    top: the leading bit of the float64 that would come of it.
    """
    # The same fraction times a power of two, so that it is from 1 to 2.
    a = np.array([[(scale.a * 2 * _TOP_BIT) >> scale.a.bit_length()] for scale in scales], np.int64)
    # In floats, as OpenVINO swaps the operands where a constant is divided by a reduction.
    b *= tf.cast(_TOP_BIT / as_float(leading_bit(b)), tf.int64)
    rest = a = a * (1 + at_least(b, a + 1))
    for bits in (18, 17, 17):  # Long division, to float64's 52 bits after the point.
        rest = divide(rest, 2**bits, b)[1]
    # The float64 lies error / b of its last digit above the fraction.
    excess = np.array([[scale.excess] for scale in scales], np.int64)
    error = (at_least(2 * rest, b) + excess) * b - rest
    sign = 2 * at_least(error, 0) - 1
    # The product moves if the error comes to over half of the product's own last digit.
    return sign * at_least(divide(halves, 2 * sign * error, a, a - 1)[0], top + 1)
