"""Few distinct shapes in the mask head, for GPUs."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder, input_of, tagged
from rcnn_deploy.core.graph.tags import Tag

LEAST_COUNT = 4


def round_mask_count(model: ir.Model) -> None:
    """Round the number of masks up to a power of two, since cuDNN plans each shape afresh.

    The extra masks are those of padding, which no output reads.
    """
    (top,) = tagged(model.graph, Tag.MASK_SLOTS)
    build = Builder(top)
    sizes = (LEAST_COUNT << np.arange(20)).astype(np.float32)
    count = build("Cast", input_of(top, 1), to=ir.DataType.FLOAT)
    passed = build("Cast", build("Greater", count, sizes), to=ir.DataType.FLOAT)
    # Each size that the count is past doubles it: 4 + 4 + 8 + 16 + ...
    rounded = build("Add", build("ReduceSum", build("Mul", passed, sizes)), sizes[0])
    rounded = build("Cast", rounded, to=ir.DataType.INT64)
    top.replace_input_with(1, build("Min", rounded, build("Shape", input_of(top))))
