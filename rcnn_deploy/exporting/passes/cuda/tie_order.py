"""Ranking equal scores in the same order on every device."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder, input_of, tagged
from rcnn_deploy.core.graph.tags import Tag

# Opset 17 can't read a float's bits. But min(score × scale, CAP) is a whole number for a score
# from 2²³ / scale up, so each of these scales tells scores apart over 12 powers of two, and
# together they cover 2⁻⁴⁸ to 1. Their sum leaves 26 bits of an int64 for the index.
CAP = 2.0**35
SCALES = (2.0**35, 2.0**47, 2.0**59, 2.0**71)


def break_ties(model: ir.Model) -> None:
    """ONNX puts the first of equal scores first, but CUDA's TopK does not. So make none equal.

    Flat parts of an image give runs of equal scores. Each score and its index become one key,
    and the keys are integers because TensorRT has no float64.
    """
    for node in tagged(model.graph, Tag.RANKING, Tag.CANDIDATES):
        build, scores = Builder(node), input_of(node)
        node.replace_input_with(0, unique_keys(build, scores))
        best, indices = node.outputs
        if best.uses():
            best.replace_all_uses_with(build("GatherElements", scores, indices, axis=1))
        best.type = None
    model.graph.sort()


def unique_keys(build: Builder, scores: ir.Value) -> ir.Value:
    """int64 [batch, N] that fall as the scores do (from 1 to 0, or -1), and then by index."""
    scaled = build("Mul", scores, np.array(SCALES, np.float32)[:, None, None])
    clipped = build("Max", build("Min", scaled, np.float32(CAP)), np.float32(-1))
    whole = build("Cast", clipped, to=ir.DataType.INT64)
    # Not ReduceSum, which CUDA does in float32 whatever the type.
    parts = build.several(len(SCALES), "Split", whole, [1] * len(SCALES))
    code = build("Squeeze", functools.reduce(functools.partial(build, "Add"), parts), [0])
    count = build("Gather", build("Shape", scores), 1)
    return build("Sub", build("Mul", code, count), build("Range", 0, count, 1))
