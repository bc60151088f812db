"""The resized image's size without float64, which TensorRT would quietly make float32.

`core.canvas.place` rounds side × scale in float64, as Matterport does. A scale is a fraction a / b,
so integers give the same size, except where side × a / b is exactly halfway between two. There,
float64's rounding of a / b may tip it: 9 × (5 / 6) is 7.5 and goes to 8, but 11 × (15 / 22) is a
little under 7.5. That rounding is worked out in integers too. Rounding down is tipped in the same
way, where the fraction is a whole number.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder, drop_unused, replace, tagged
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import CanvasSpec

# Past any image's side, so that a × _SHIFT / b is at least 1.
_SHIFT = 2**28
_MANTISSA = 2**52
_LARGEST_DENOMINATOR = 2**20


def use_integer_sizes(model: ir.Model, spec: CanvasSpec) -> None:
    for node in tagged(model.graph, Tag.RESIZED_SIZE):  # A fixed shape has none.
        build = Builder(node)
        sides = build("Shape", model.graph.inputs[0], start=1, end=3)
        replace(node.outputs[0], build.again(node, resized(build, spec, sides)))
    drop_unused(model)


def resized(build: Builder, spec: CanvasSpec, sides: ir.Value) -> ir.Value:
    """int64 [(height, width)], before the minimum of one pixel."""
    height, width = build.several(2, "Split", sides, [1, 1])
    scaled = functools.partial(_scaled, build, spec.size_rounding, sides)
    least = max(spec.min_scale, 0.0 if spec.shrink and spec.short_side else 1.0)
    a, b = Fraction(least).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()
    sizes = []
    if a:
        # `least` is itself a float64, which may lie some steps from the one nearest to a / b.
        steps = np.clip(round((least - a / b) / math.ulp(least)), -2, 2)
        sizes.append(scaled(a, build.constant([b]), int(steps) * b))
    if spec.short_side:
        sizes.append(scaled(spec.short_side, build("Min", height, width)))
    size = build("Max", *sizes) if len(sizes) > 1 else sizes[0]
    if not spec.long_side:
        return size
    longer = build("Max", height, width)
    if spec.size_rounding == "half_up":  # This one multiplies first, so nothing tips it.
        halves = build("Div", build("Mul", sides, 2 * spec.long_side), longer)
        return build("Min", size, build("Div", build("Add", halves, 1), 2))
    limited = scaled(spec.long_side, longer)
    if spec.size_rounding in ("down", "scaled_half_up"):
        return build("Min", size, limited)
    longest = build("Max", *build.several(2, "Split", size, [1, 1]))
    too_long = _is_positive(build, build("Sub", longest, spec.long_side))
    return build("Add", size, build("Mul", too_long, build("Sub", limited, size)))


def _scaled(
    build: Builder, rounding: str, sides: ir.Value, a: int, b: ir.Value, excess: int = 0
) -> ir.Value:
    """sides × (a / b), rounded as from float64. `excess` / b is added to the scale's mantissa."""

    def times(*factors: Any) -> ir.Value:
        return build("Mul", factors[0], times(*factors[1:])) if factors[1:] else factors[0]

    # The scale's 53-bit mantissa, times b, is `error` above the true fraction's.
    shifted, rest = build.divide(a * _SHIFT, b)
    exponent = _leading_bit(build, shifted, 1)
    _, rest = build.divide(times(rest, build("Div", _MANTISSA, exponent)), b)
    rounds_up = _is_positive(build, build("Sub", times(rest, 2), b))
    error = build("Add", build("Sub", times(rounds_up, b), rest), excess)

    halves, rest = build.divide(times(sides, 2 * a), b)
    below, past_half = build.divide(halves, 2)
    # The product leaves the halfway point if the error comes to over half of its last digit.
    drift = times(sides, error, exponent)
    # Just under a power of two, digits are half the size.
    beside = build("Sub", halves, 1) if rounding == "down" else halves
    half_digit = times(b, _leading_bit(build, beside, 2), _SHIFT // 4)
    tips_up = _is_positive(build, build("Sub", drift, half_digit))
    tips_down = _is_positive(build, build("Sub", times(drift, -1), half_digit))
    if rounding == "down":
        whole = build("Sub", 1, _is_positive(build, build("Add", rest, past_half)))
        return build("Sub", below, times(whole, tips_down))
    tie = build.divide(below, 2)[1] if rounding == "half_even" else 1
    at_half = build("Sub", build("Add", tie, tips_up), tips_down)
    up = build("Max", _is_positive(build, rest), _is_positive(build, at_half))
    return build("Add", below, times(past_half, up))


def _is_positive(build: Builder, x: ir.Value) -> ir.Value:
    return build("Cast", build("Greater", x, 0), to=ir.DataType.INT64)


def _leading_bit(build: Builder, x: ir.Value, length: int) -> ir.Value:
    """The largest power of two in each of int64 [length]; 0 for 0.

    One number at a time, because TensorRT allows 64 elements in a tensor that a shape depends on.
    """
    powers = 1 << np.arange(53, dtype=np.int64)
    bits = []
    for number in build.several(length, "Split", x, [1] * length) if length > 1 else [x]:
        reached = build("Cast", build("GreaterOrEqual", number, powers), to=ir.DataType.INT64)
        bits.append(build("Gather", np.append(0, powers), build("ReduceSum", reached, [0])))
    return build("Concat", *bits, axis=0)
