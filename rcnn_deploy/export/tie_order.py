"""The same winner of a tie on every device."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from rcnn_deploy.export.editing import Builder, input_of, stage_of

# Times any index, this stays under half a float32's last digit, and over a float64's.
NUDGE = 2.0**-50


class BreakTies(ir.passes.InPlacePass):
    """ONNX puts the first of equal scores first, but CUDA's TopK does not. So make none equal.

    Flat parts of an image give runs of equal scores. The TopK that follows an NMS has none.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        for node in list(model.graph):
            on_scores = node.op_type == "TopK" and "suppression" not in str(node.name)
            if not on_scores or stage_of(node) not in ("proposals", "selection"):
                continue
            build, scores = Builder(node), input_of(node)
            indices = build("Range", 0, build("Gather", build("Shape", scores), 1), 1)
            nudges = build("Mul", build("Cast", indices, to=ir.DataType.DOUBLE), np.float64(NUDGE))
            wide = build("Cast", scores, to=ir.DataType.DOUBLE)
            node.replace_input_with(0, build("Mul", wide, build("Sub", np.float64(1), nudges)))
            if uses := list(node.outputs[0].uses()):
                narrow = Builder(uses[0].node)("Cast", node.outputs[0], to=ir.DataType.FLOAT)
                for user, index in uses:
                    user.replace_input_with(index, narrow)
        model.graph.sort()
        return ir.passes.PassResult(model, True)
