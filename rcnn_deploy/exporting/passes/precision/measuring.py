"""Working out the size of a convolution's result from its input's.

Where a Shape reads the result of an int8 convolution, OpenVINO silently drops that layer's bias.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder, input_of, producer_of, replace

# OpenVINO moves a Shape back past these.
_SEEN_THROUGH = ("QuantizeLinear", "DequantizeLinear", "Transpose")


def measure_before_convolving(model: ir.Model) -> None:
    for node in model.graph:
        if node.op_type == "Shape" and _is_convolved(input_of(node)):
            build = Builder(node)
            axes = np.arange(4)[node.attributes.get_int("start") : node.attributes.get_int("end")]
            replace(node.outputs[0], build("Gather", _shape(build, input_of(node)), axes))


def _is_convolved(value: ir.Value) -> bool:
    while (node := value.producer()) and node.op_type in _SEEN_THROUGH:
        value = input_of(node)
    # A convolution that stays in floats has its kernel as a constant.
    return node is not None and node.op_type == "Conv" and bool(input_of(node, 1).producer())


def _shape(build: Builder, value: ir.Value) -> ir.Value:
    node = producer_of(value)
    if not _is_convolved(value):
        # Of the integers, so that nothing is made a float just to be measured.
        return build("Shape", input_of(node) if node.op_type == "DequantizeLinear" else value)
    before = _shape(build, input_of(node))
    if node.op_type == "Transpose":
        return build("Gather", before, node.attributes["perm"].as_ints())
    if node.op_type != "Conv":
        return before
    kernel = input_of(producer_of(input_of(node, 1))).shape
    assert kernel is not None
    channels, _, *sides = kernel.numpy()
    strides = np.array(node.attributes.get_ints("strides", (1, 1)))
    padding = np.reshape(node.attributes.get_ints("pads", (0,) * 4), (2, 2)).sum(0)
    if node.attributes.get_string("auto_pad", "") == "SAME_UPPER":
        padding = np.subtract(sides, 1)
    grown = build(
        "Add", build("Mul", before, [1, 0, 1, 1]), [0, channels, *padding - sides + strides]
    )
    return build("Div", grown, [1, 1, *strides])
