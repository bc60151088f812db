"""Where each pixel falls on its mask's grid, as `core.masks` works that out in float64.

A file holds no float64, so a number here is a pair of float32: itself, and what rounding it lost.
That has 48 bits to float64's 53, so about one weight in 100,000 differs in its last bit.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder

Pair = tuple[ir.Value, ir.Value]
HALF = np.float32(0.5)


def locate(build: Builder, centres: ir.Value, low: ir.Value, high: ir.Value, size: int) -> Pair:
    """Each centre's cell in a grid of `size` with a border, and the weight of the next cell.

    The grid lies from `low` to `high`, and no centre is outside it. All are float32.
    """
    length, length_lost = _difference(build, high, low)
    length = build(
        "Max", length, np.float32(1e-20)
    )  # An empty box has no pixels, but is worked on.
    offset, offset_lost = _difference(build, centres, low)
    scaled, lost = _product(build, offset, np.float32(size))
    lost = build("Add", lost, build("Mul", offset_lost, np.float32(size)))
    quotient = build("Div", scaled, length)
    back, back_lost = _product(build, quotient, length)
    rest = build("Add", build("Sub", build("Sub", scaled, back), back_lost), lost)
    lost = build("Div", build("Sub", rest, build("Mul", quotient, length_lost)), length)

    # The position is the quotient and a half. Only `lost` may tell which side of a cell's edge.
    edge = build("Floor", build("Add", quotient, np.float32(1)))
    past_edge = build("Add", build("Sub", quotient, build("Sub", edge, HALF)), lost)
    cell = build("Sub", edge, as_float(build, build("Less", past_edge, np.float32(0))))
    weight, weight_lost = _difference(build, quotient, build("Sub", cell, HALF))
    return cell, build("Add", weight, build("Add", weight_lost, lost))


def as_float(build: Builder, value: ir.Value) -> ir.Value:
    return build("Cast", value, to=ir.DataType.FLOAT)


def _difference(build: Builder, a: ir.Value, b: ir.Value) -> Pair:
    """a - b, by Knuth's two-sum."""
    result = build("Sub", a, b)
    taken = build("Sub", a, result)
    a_lost = build("Sub", a, build("Add", result, taken))
    return result, build("Add", a_lost, build("Sub", taken, b))


def _product(build: Builder, a: ir.Value, b: ir.Value | np.float32) -> Pair:
    """a × b, by Dekker's method. A plain number `b` has 12 bits at most."""
    result = build("Mul", a, b)
    lost = build("Neg", result)
    parts: tuple[Any, ...] = _halves(build, b) if isinstance(b, ir.Value) else (b,)
    for x in _halves(build, a):
        for y in parts:
            lost = build("Add", lost, build("Mul", x, y))
    return result, lost


def _halves(build: Builder, x: ir.Value) -> Pair:
    """Two numbers of 12 bits that sum to `x`, so that products of such numbers are exact."""
    spread = build("Add", build("Mul", x, np.float32(4096)), x)
    top = build("Sub", spread, build("Sub", spread, x))
    return top, build("Sub", x, top)
