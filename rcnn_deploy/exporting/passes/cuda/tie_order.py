"""Ranking equal scores in the same order on every device."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder, input_of, tagged
from rcnn_deploy.core.graph.tags import Tag

# Opset 17 can't read a float's bits. But score × scale, held from LEAST to MOST, is a whole number.
# So each of these scales tells scores apart over six powers of two, and together they cover 2⁻⁴⁸
# to 1. Their sum is a code of 32 bits.
LEAST, MOST = 2.0**23, 2.0**29
SCALES = MOST * 64.0 ** np.arange(8)
INDEX_BITS = 26
LARGEST_INT32 = 2**31 - 1


def break_ties(model: ir.Model) -> None:
    """ONNX puts the first of equal scores first, but CUDA's TopK does not. So make none equal.

    Flat parts of an image give runs of equal scores. Each score and its index become one key,
    and the keys are integers because a file holds no float64.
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
    """int64 [batch, N] that fall as the scores do (from 1 to 0, or -1), and then by index.

    OpenVINO computes int64 in 32 bits, which have no room for the index. There the Max gives its
    constant, and adding that to the code wraps it into the signed range, in the same order.
    """
    scaled = build("Mul", scores, SCALES.astype(np.float32)[:, None, None])
    # The finest scale also tells the lowest scores from 0, and 0 from -1.
    floors = np.array([LEAST] * (len(SCALES) - 1) + [-1], np.float32)[:, None, None]
    clipped = build("Max", build("Min", scaled, np.float32(MOST)), floors)
    code, parts = build("Cast", clipped, to=ir.DataType.INT64), len(SCALES)
    while parts := parts // 2:  # Not ReduceSum, which CUDA does in float32 whatever the type.
        code = build("Add", *build.several(2, "Split", code, [parts] * 2))
    code = build("Squeeze", code, [0])
    indices = build("Range", 0, build("Gather", build("Shape", scores), 1), 1)
    wide = build("Sub", build("Mul", code, 2**INDEX_BITS), indices)
    return build("Add", build("Max", wide, LARGEST_INT32), code)
