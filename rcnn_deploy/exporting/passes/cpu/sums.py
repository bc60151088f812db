"""Keeping residual sums fused into their convolutions, for CPUs."""

from __future__ import annotations

import onnx_ir as ir

from rcnn_deploy.core.graph.editing import constant_of, input_of
from rcnn_deploy.exporting.passes.layers import has_relu, is_merge, result_of


def declare_sums(model: ir.Model) -> None:
    """onnxruntime fuses a sum into a convolution only if it can tell that nothing broadcasts.

    It can't infer the size of a map that `use_winograd` gathers, so a sum's two terms are declared
    to have the same symbolic shape.
    """
    # After a group norm there is no convolution to fuse a sum into.
    merges = (n for n in model.graph if is_merge(n) and _convolution_before(n))
    shapes: dict[ir.Value, ir.Shape] = {}
    for number, merge in enumerate(merges):
        # A residual stage keeps its shape from one sum to the next.
        shape = shapes.get(input_of(merge, 1))
        if shape is None:
            conv = _convolution_before(merge)[0]
            # The runtime infers one term's channels, and a name would differ from that number.
            channels = len(constant_of(conv.inputs[1]))
            shape = ir.Shape([f"sum{number}_n", channels, f"sum{number}_h", f"sum{number}_w"])
        for value in (input_of(merge, 0), input_of(merge, 1), merge.outputs[0]):
            value.dtype, value.shape = ir.DataType.FLOAT, shape
        if has_relu(merge):
            shapes[result_of(merge)] = shape


def _convolution_before(merge: ir.Node) -> list[ir.Node]:
    return [node for node in merge.predecessors() if node.op_type == "Conv"]
