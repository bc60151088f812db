"""Which nodes TensorRT can put into an engine without a plug-in.

The facts are those of onnx-tensorrt's docs/operators.md for TensorRT 10.15, for the operators and
element types that a `--target cuda` export can hold. It would cast float64 down, so that counts
as not taken.
"""

import onnx_ir as ir

from rcnn_deploy.core.graph.editing import downstream

_FLOATS = {"float16", "float"}
_NUMBERS = _FLOATS | {"int32", "int64"}
_ANY = _NUMBERS | {"bool"}

_GROUPS = {
    "Add ArgMax Div Greater GreaterOrEqual Less Max Min Mul Neg Pad Range Relu Sub": _NUMBERS,
    "Equal ReduceMax ReduceMin ReduceSum TopK": _NUMBERS,
    "Conv CumSum Exp Floor Gemm MatMul MaxPool NonMaxSuppression Resize Round": _FLOATS,
    "Erf HardSigmoid LayerNormalization ReduceMean Sigmoid Softmax Sqrt": _FLOATS,
    "Concat Gather GatherElements GatherND Identity Reshape Shape Slice Split Squeeze": _ANY,
    "Tile Transpose Unsqueeze": _ANY,
    "ScatterND": _NUMBERS,
    "And Not Where": {"bool"},
    "Cast": _ANY | {"uint8"},
}
# The types of each operator's first input.
OPERATORS = {operator: types for group, types in _GROUPS.items() for operator in group.split()}
_CONSTANT_AXES = ("CumSum", "ReduceSum", "Squeeze", "Unsqueeze")
_LARGEST_K = 3839
MOST_SHAPE_ELEMENTS = 64  # NvInfer.h, ITensor::isShapeTensor
_FIRST_SHAPE_INPUT = {"Range": 0} | dict.fromkeys(("Pad", "Reshape", "Resize", "Slice", "Tile"), 1)


def not_taken(model):
    """The nodes of an `onnx.ModelProto` that stay outside an engine, by its declared types."""
    return [node for node in ir.from_proto(model).graph if not _is_taken(node)]


def _is_taken(node):
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    types = [value.dtype.name.lower() for value in values]
    if types[0] not in OPERATORS.get(node.op_type, ()) or "double" in types:
        return False
    if "uint8" in types and not (node.op_type == "Cast" and node.inputs[0].is_graph_input()):
        return False
    if node.op_type in _CONSTANT_AXES and any(v.const_value is None for v in node.inputs[1:]):
        return False
    if node.op_type == "TopK":
        count = node.inputs[1].const_value
        return count is not None and count.numpy().item() <= _LARGEST_K
    return True


def shape_tensors(model):
    """The tensors whose values decide a shape inside an engine, by TensorRT's own inference.

    It walks back from each input that is read as a shape, through the sums on the image's size.
    """
    graph = ir.from_proto(model).graph
    waiting = [
        value
        for node in graph
        for value in node.inputs[_FIRST_SHAPE_INPUT.get(node.op_type, len(node.inputs)) :]
    ]
    found, on_pixels = set(), downstream(graph.inputs[0], through_shapes=False)
    while waiting:
        value = waiting.pop()
        if value is not None and value not in found:
            found.add(value)
            node = value.producer()
            if node and node.op_type != "Shape" and _is_taken(node) and node not in on_pixels:
                waiting += node.inputs
    return found
