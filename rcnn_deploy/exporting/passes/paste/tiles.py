"""The instance map, a square tile at a time. A tile works only on the boxes that reach it."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder
from rcnn_deploy.core.masks import MASK_THRESHOLD
from rcnn_deploy.exporting.passes.paste.positions import as_float
from rcnn_deploy.exporting.passes.paste.spans import ONE, TILE, Spans, as_int, count_up

# Tiles are sorted by how many boxes reach them, and go in this many parts. A part's tiles all get
# as many layers as its first, and only one part is in memory at a time.
PARTS = 8


def paint(build: Builder, spans: Spans, wide: ir.Value, tiles: ir.Value, side: int) -> ir.Value:
    """int32 [batch, *(tiles × TILE)]: each pixel's first object, from 1.

    wide: from `stretch_across`. tiles: int64 [(down, across)]. side: of a bordered grid.
    """
    _, batch, objects, count = build.several(4, "Split", build("Shape", spans.reached), [1] * 4)
    down, across = build.several(2, "Split", tiles, [1, 1])
    by_span = build("Transpose", spans.reached, perm=[0, 1, 3, 2])
    columns, rows = (
        build(
            "Unsqueeze", build("Slice", build("Gather", by_span, axis), [0], end, [1]), [axis + 1]
        )
        for axis, end in enumerate((across, down))
    )
    reached = build("Reshape", build("Mul", rows, columns), build("Concat", [-1], objects, axis=0))
    total = build("Shape", reached, end=1)
    depths, order = build.several(2, "TopK", build("ReduceSum", reached, [1], keepdims=0), total)
    # The last tile is repeated to make the parts equal.
    padded = build("Mul", build("Div", build("Add", total, PARTS - 1), PARTS), PARTS)
    places = build("Min", count_up(build, padded), build("Sub", total, 1))
    chosen = build("Gather", order, places)
    depths = build("Reshape", build("Gather", depths, places), [PARTS, -1])
    depths = as_int(build, build("Max", build("Gather", depths, 0, axis=1), ONE))

    # Where each tile's two spans lie in `spans.slots`, for its image's first object.
    lines, x = build.divide(chosen, across)
    image, y = build.divide(lines, down)
    per_image = build("Mul", objects, count)
    y = build("Add", y, build("Mul", batch, per_image))
    firsts = build("Reshape", build("Concat", x, y, axis=0), [2, -1])
    firsts = build("Unsqueeze", build("Add", firsts, build("Mul", image, per_image)), [2])

    # The first object has the highest rank, and a box that doesn't reach the tile has 0.
    ranks = as_float(build, build("Sub", objects, count_up(build, objects)))
    slopes = build("Sub", build("Slice", wide, [1], [2**31 - 1]), build("Slice", wide, [0], [-1]))

    def highest_ranks(part: ir.Value, depth: ir.Value, first: ir.Value) -> ir.Value:
        """float32 [tiles, TILE, TILE]. This is `core.masks.paste`'s arithmetic, in its order."""
        layers = build("Mul", build("Gather", reached, part), ranks)
        own_ranks, own = build.several(2, "TopK", layers, depth)
        slots = build("Gather", spans.slots, build("Add", first, build("Mul", own, count)))
        x_slots, y_slots = build("Gather", slots, 0), build("Gather", slots, 1)
        top_line = build("Unsqueeze", build("Mul", x_slots, side), [2])
        lines = build("Add", build("Gather", spans.cells, y_slots), top_line)
        weights = build("Unsqueeze", build("Gather", spans.weights, y_slots), [3])
        rise = build("Mul", build("Gather", slopes, lines), weights)
        values = build("Add", rise, build("Gather", wide, lines))
        inside = as_float(build, build("GreaterOrEqual", values, np.float32(MASK_THRESHOLD)))
        ranked = build("Mul", inside, build("Unsqueeze", own_ranks, [2, 3]))
        return build("ReduceMax", ranked, axes=[1], keepdims=0)

    parts = (
        build.several(PARTS, "Split", whole, axis=axis)
        for whole, axis in ((chosen, 0), (depths, 0), (firsts, 1))
    )
    best = build("Concat", *map(highest_ranks, *parts), axis=0)
    numbers = build("Sub", as_float(build, build("Add", objects, 1)), best)
    numbers = build("Cast", build("Mul", numbers, build("Min", best, ONE)), to=ir.DataType.INT32)

    back = build.several(2, "TopK", build("Neg", as_float(build, order)), total)[1]
    back = build("Reshape", back, build("Concat", batch, tiles, axis=0))
    laid_out = build("Transpose", build("Gather", numbers, back), perm=[0, 1, 3, 2, 4])
    return build("Reshape", laid_out, build("Concat", batch, build("Mul", tiles, TILE), axis=0))
