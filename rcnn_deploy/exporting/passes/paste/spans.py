"""What pasting works out along each side of a box, in spans of `TILE` pixels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder
from rcnn_deploy.exporting.passes.paste.positions import HALF, as_float, locate

TILE = 32
ZERO, ONE = np.float32(0), np.float32(1)


class Spans(NamedTuple):
    """The picture's width and height are cut into spans. Those that a box reaches have tables."""

    reached: ir.Value  # float32 [(x, y), batch, objects, spans]: 1 or 0
    slots: ir.Value  # int64, the same but flat: each one's row in the tables; x's come first
    objects: ir.Value  # int64 [rows]: the object of each row of x, counted through the batch
    cells: ir.Value  # int64 [rows, TILE]: each pixel's cell in the bordered grid; 0 outside the box
    weights: ir.Value  # float32 [rows, TILE]: the weight of the next cell


def as_int(build: Builder, value: ir.Value) -> ir.Value:
    return build("Cast", value, to=ir.DataType.INT64)


def count_up(build: Builder, count: ir.Value) -> ir.Value:
    """int64 from 0 up to int64 [1]."""
    return build("Range", 0, build("Squeeze", count, [0]), 1)


def ones_first(build: Builder, flags: ir.Value, count: ir.Value) -> ir.Value:
    """The positions of the first `count` ones along the last axis of `flags`, and then of zeros."""
    length = build("Shape", flags, start=-1)
    ranks = build("Sub", build("Mul", as_int(build, flags), length), count_up(build, length))
    return build.several(2, "TopK", ranks, count)[1]


def find_spans(
    build: Builder, boxes: ir.Value, solid: ir.Value | None, count: ir.Value, size: int
) -> Spans:
    """boxes: float32 [batch, objects, 4], of no size where there is no object.

    solid: float32 [batch × objects], 1 where the mask is its whole box.
    count: int64 [1], the spans of the picture's longer side. size: the side of a mask's grid.
    """
    low, high = build.several(2, "Split", build("Transpose", boxes, perm=[2, 0, 1]), [2, 2])
    high = build("Max", high, low)
    starts = as_float(build, build("Mul", count_up(build, count), TILE))
    reached = build(
        "And",
        build("Less", build("Unsqueeze", low, [3]), build("Add", starts, np.float32(TILE))),
        build("Greater", build("Unsqueeze", high, [3]), build("Add", starts, HALF)),
    )
    reached = as_float(build, reached)
    flat = build("Reshape", reached, [-1])
    totals = build("CumSum", flat, 0)
    slots = as_int(build, build("Max", build("Sub", totals, ONE), ZERO))
    # No table is empty, because runtimes stumble on empty tensors.
    ends = build("Gather", build("Reshape", totals, [2, -1]), -1, axis=1)
    across, both = build.several(2, "Split", as_int(build, build("Max", ends, ONE)), [1, 1])
    sides, spans = build.divide(ones_first(build, flat, both), count)

    def for_each_row(values: ir.Value) -> ir.Value:
        return build("Gather", build("Reshape", values, [-1, 1]), sides)

    low, high = for_each_row(low), for_each_row(high)
    centres = build("Gather", build("Reshape", starts, [-1, 1]), spans)
    centres = build("Add", centres, np.arange(TILE, dtype=np.float32) + HALF)
    inside = build("And", build("GreaterOrEqual", centres, low), build("Less", centres, high))
    inside = as_float(build, inside)
    cells, weights = locate(build, build("Min", build("Max", centres, low), high), low, high, size)
    if solid is not None:  # Every pixel reads one cell, so the border doesn't round the mask off.
        solid = for_each_row(build("Concat", solid, solid, axis=0))
        hollow = build("Sub", ONE, solid)
        cells = build("Add", build("Mul", cells, hollow), solid)
        weights = build("Mul", weights, hollow)
    cells, weights = as_int(build, build("Mul", cells, inside)), build("Mul", weights, inside)
    return Spans(reached, slots, build("Slice", sides, [0], across), cells, weights)


def stretch_across(build: Builder, grids: ir.Value, spans: Spans, side: int) -> ir.Value:
    """Each row of the bordered grids, [objects, side, side], at the pixels of each span of x.

    Returns float32 [spans × side, TILE].
    """
    columns = build("Reshape", build("Transpose", grids, perm=[0, 2, 1]), [-1, side])
    count = build("Shape", spans.objects)
    cells, weights = (build("Slice", table, [0], count) for table in (spans.cells, spans.weights))
    # If no box reaches a span of x, the one row is a span of y's, which nothing shows.
    objects = build("Min", spans.objects, build("Sub", build("Shape", grids, end=1), 1))
    cells = build("Add", cells, build("Unsqueeze", build("Mul", objects, side), [1]))
    left, right = (build("Gather", columns, index) for index in (cells, build("Add", cells, 1)))
    rise = build("Mul", build("Sub", right, left), build("Unsqueeze", weights, [2]))
    return build(
        "Reshape", build("Transpose", build("Add", left, rise), perm=[0, 2, 1]), [-1, TILE]
    )
