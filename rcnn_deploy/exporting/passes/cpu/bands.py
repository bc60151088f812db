"""1×1 convolutions in bands that stay in the processor's cache, for CPUs.

onnxruntime reads a whole map again for every 64 output channels, but it finishes one image of a
batch before the next. So a run of layers that never look at a neighbouring pixel sees each band
of rows as an image of its own. Channels-last, that is only a Reshape.
"""

from __future__ import annotations

import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Builder,
    constant_of,
    input_of,
    stage_of,
)
from rcnn_deploy.exporting.passes.layers import input_strides, is_layer, is_merge, stride_of

# In canvas rows. Every canvas is a multiple of this, and the coarsest map has one row of it.
BAND = 32


def cut_into_bands(model: ir.Model, width: int) -> None:
    """`width` is the canvas's, which must be fixed.

    The bands' shape is then known but for their number, and that lets onnxruntime add a
    convolution's result onto its shortcut in place.
    """
    strides = input_strides(model.graph)
    banded: set[ir.Value] = set()
    other_form: dict[ir.Value, ir.Value] = {}
    for node in list(model.graph):
        pointwise = _is_pointwise(node, banded)
        for index in range(2 if is_merge(node) else 1):
            value = input_of(node, index)
            if pointwise != (value in banded):
                if value not in other_form:
                    other_form[value] = _regroup(node, value, width, strides[node], pointwise)
                node.replace_input_with(index, other_form[value])
        if pointwise:
            banded.add(node.outputs[0])
            _declare(node, width, strides[node])


def _declare(node: ir.Node, width: int, stride: float) -> None:
    is_conv = node.op_type == "Conv"
    source = input_of(node, 1 if is_conv else 0).shape
    assert source is not None
    channels = source[0 if is_conv else 1]
    stride *= stride_of(node)
    sides = [round(side / stride) for side in (BAND, width)]
    result = node.outputs[0]
    result.dtype, result.shape = ir.DataType.FLOAT, ir.Shape(["bands", channels, *sides])


def _regroup(conv: ir.Node, value: ir.Value, width: int, stride: float, split: bool) -> ir.Value:
    """`conv`'s input, cut into bands or joined back into images."""
    build = Builder(conv)
    channels = constant_of(conv.inputs[1]).shape[1] * conv.attributes.get_int("group", 1)
    row = [round(width / stride), channels]
    pixels = build("Transpose", value, perm=CHANNELS_LAST)
    if split:
        pixels = build("Reshape", pixels, [-1, round(BAND / stride), *row])
    else:
        batch = build("Shape", build.graph.inputs[0], end=1)
        pixels = build("Reshape", pixels, build("Concat", batch, [-1, *row], axis=0))
    return build("Transpose", pixels, perm=CHANNELS_FIRST)


def _is_pointwise(node: ir.Node, banded: set[ir.Value]) -> bool:
    if stage_of(node) not in ("backbone", "pyramid"):
        return False
    if is_layer(node):
        return constant_of(node.inputs[1]).shape[2:] == (1, 1)
    return is_merge(node) or (node.op_type in ("Relu", "Resize") and node.inputs[0] in banded)
