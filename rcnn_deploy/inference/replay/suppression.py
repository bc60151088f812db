"""NMS as a fixed number of matrix products, which a CUDA graph can hold. Its NMS node can't be.

Let M[i, j] be 1 where box i comes before box j and overlaps it too much. NMS's result is the one
vector with keep = (keep · M == 0), and repeating that step from "keep all" reaches it: each pass
gets at least one more link of the longest chain of overlaps right. A pass that changes nothing
proves the result.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder

# Boxes go through in blocks, so memory grows with their number and not with its square.
BLOCK = 1000


def suppress(
    build: Builder, boxes: ir.Value, iou_threshold: float, limit: int, passes: int
) -> tuple[ir.Value, ir.Value]:
    """boxes: float32 [batch, K, (x1, y1, x2, y2)] of static shape, best first.

    Returns the first `limit` survivors as float32 [batch, limit], each as K less its position,
    then zeros; and float32 [batch, N], which is all zeros if and only if the passes settled.
    """
    assert boxes.shape is not None
    batch, count, _ = boxes.shape.numpy()
    # Each image gets a last box with no area, which overlaps nothing. A rank of 0 looks it up.
    table = build("Reshape", build("Pad", boxes, [0, 0, 0, 0, 1, 0]), [-1, 4])
    last_rows = ((count + 1) * np.arange(batch) + count)[:, None]
    survivors = build.constant(np.zeros((batch, limit), np.float32))
    triangles: dict[int, ir.Value] = {}
    changes = []
    for start in range(0, count, BLOCK):
        size = min(BLOCK, count - start)
        block = build("Slice", boxes, [start], [start + size], [1])
        if size not in triangles:
            triangles[size] = build.constant(np.triu(np.ones((size, size), np.float32), 1))
        if start:
            rows = build("Sub", last_rows, build("Cast", survivors, to=ir.DataType.INT64))
            rivals = build("Concat", build("Gather", table, rows), block, axis=1)
            overlaps = _overlaps(build, rivals, block, iou_threshold)
            # Not an uneven Split, whose CUDA kernel copies its sizes from the host in each run.
            earlier = build("Slice", overlaps, [0], [limit], [1])
            overlaps = build("Slice", overlaps, [limit], [limit + size], [1])
            # Once there are `limit` survivors, the rest don't matter and need not settle.
            full = build("Unsqueeze", build("Slice", survivors, [limit - 1], [limit], [1]), [1])
            hits = build("MatMul", np.ones((batch, 1, limit), np.float32), earlier)
            alive = _is_zero(build, build("Add", hits, full))
            overlaps = build("Mul", overlaps, build("Reshape", alive, [batch, size, 1]))
        else:
            overlaps = _overlaps(build, block, block, iou_threshold)
            alive = build.constant(np.ones((batch, 1, size), np.float32))
        overlaps = build("Mul", overlaps, triangles[size])
        keep = alive
        for _ in range(passes):
            before, keep = keep, _is_zero(build, build("MatMul", keep, overlaps))
        changes.append(build("Mul", build("Sub", keep, before), alive))
        ranks = build("Mul", alive, count - np.arange(start, start + size, dtype=np.float32))
        kept = build("Reshape", build("Mul", keep, ranks), [batch, size])
        survivors, _ = build.several(2, "TopK", build("Concat", survivors, kept, axis=1), [limit])
    return survivors, build("Reshape", build("Concat", *changes, axis=2), [batch, count])


def _is_zero(build: Builder, counts: ir.Value) -> ir.Value:
    """1 − counts, held between 0 and 1, in one kernel."""
    return build("HardSigmoid", counts, alpha=-1.0, beta=1.0)


def _overlaps(build: Builder, rows: ir.Value, columns: ir.Value, threshold: float) -> ir.Value:
    """float32 [batch, R, C]: 1 where the IoU is over `threshold`, rounded as the NMS node does."""
    x1, y1, x2, y2 = build.several(4, "Split", rows, [1] * 4, axis=2)
    sideways = build("Transpose", columns, perm=[0, 2, 1])
    left, top, right, bottom = build.several(4, "Split", sideways, [1] * 4, axis=1)
    width = build("Relu", build("Sub", build("Min", x2, right), build("Max", x1, left)))
    height = build("Relu", build("Sub", build("Min", y2, bottom), build("Max", y1, top)))
    shared = build("Mul", width, height)
    areas = build(
        "Add",
        build("Mul", build("Sub", x2, x1), build("Sub", y2, y1)),
        build("Mul", build("Sub", right, left), build("Sub", bottom, top)),
    )
    # Two boxes with no area give 0 / 0, which is greater than nothing.
    iou = build("Div", shared, build("Sub", areas, shared))
    return build("Cast", build("Greater", iou, np.float32(threshold)), to=ir.DataType.FLOAT)
