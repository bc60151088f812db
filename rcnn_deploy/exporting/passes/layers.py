"""What the rewrites need to know of a graph's nodes."""

from __future__ import annotations

import onnx_ir as ir

from rcnn_deploy.core.graph.editing import constant_of, input_of, only_consumer, producer_of, tag_of
from rcnn_deploy.core.graph.tags import Tag

# These move or pick values without arithmetic, so they work in any precision.
MOVERS = frozenset(
    {"Concat", "Gather", "Identity", "MaxPool", "Reshape", "Resize", "Slice", "Transpose"}
)


def moved(node: ir.Node) -> list[ir.Value]:
    """The inputs whose values a mover passes on. The others are shapes and indices."""
    return [input_of(node, i) for i in range(len(node.inputs) if node.op_type == "Concat" else 1)]


def is_layer(node: ir.Node) -> bool:
    return tag_of(node) in (Tag.LAYER, Tag.LEVEL, Tag.PREDICTOR)


def is_merge(node: ir.Node) -> bool:
    return tag_of(node) is Tag.MERGE


def result_of(node: ir.Node) -> ir.Value:
    """A layer's or a merge's output, after its bias and any ReLU."""
    if node.op_type == "MatMul":
        node = only_consumer(node.outputs[0], "Add") or node
    return (only_consumer(node.outputs[0], "Relu") or node).outputs[0]


def has_relu(node: ir.Node) -> bool:
    return producer_of(result_of(node)).op_type == "Relu"


def stride_of(node: ir.Node) -> float:
    """How many times coarser a node's output map is than its input."""
    if "strides" in node.attributes:
        return node.attributes["strides"].as_ints()[0]
    if node.op_type == "Slice" and len(node.inputs) == 5:
        return constant_of(node.inputs[4]).max()
    return 0.5 if tag_of(node) is Tag.UPSAMPLE else 1


def input_strides(graph: ir.Graph) -> dict[ir.Node, float]:
    """How many canvas pixels lie between neighbouring pixels of each node's first input."""
    strides: dict[ir.Value | None, float] = {}
    for node in graph:
        strides[node.outputs[0]] = strides.get(node.inputs[0], 1.0) * stride_of(node)
    return {node: strides.get(node.inputs[0], 1.0) for node in graph}
