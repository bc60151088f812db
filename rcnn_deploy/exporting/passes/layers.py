"""What the rewrites need to know of a graph's nodes."""

from __future__ import annotations

import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    constant_of,
    input_of,
    only_consumer,
    producer_of,
    tag_of,
    tagged,
)
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.layers import LayerTable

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


def transformer_nodes(graph: ir.Graph) -> set[ir.Node]:
    """The layer norms, and all that leads to one."""
    found = set(tagged(graph, Tag.LAYER_NORM))
    for node in reversed(graph):
        if node in found:
            found.update(node.predecessors())
    return found


def source_of(layer: ir.Node) -> ir.Value:
    """What a layer reads, before any change of shape or layout."""
    value = input_of(layer)
    while (node := value.producer()) and node.op_type in ("Reshape", "Transpose"):
        value = input_of(node)
    return value


def reads_uneven_channels(layer: ir.Node) -> bool:
    """Whether a convolution reads a layer norm's result, or several maps side by side."""
    source = source_of(layer).producer()
    if not source or layer.op_type != "Conv" or layer.attributes.get_int("group", 1) > 1:
        return False
    is_join = source.op_type == "Concat" and source.attributes.get_int("axis") != 0
    return is_join or tag_of(source) is Tag.LAYER_NORM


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


def input_strides(graph: ir.Graph, table: LayerTable | None = None) -> dict[ir.Node, float]:
    """How many canvas pixels lie between neighbouring pixels of each node's first input.

    Tokens don't show their stride, so the layers after a transformer need the `table`.
    """
    # A layer's nodes are named after its unit.
    known = {
        (layer.stage, layer.path.replace("/", "_")): layer.stride_on_canvas
        for layer in (table.layers("backbone", "pyramid") if table else ())
        if layer.cells
    }
    strides: dict[ir.Value | None, float] = {}
    for node in graph:
        unit = tuple(str(node.name).split("/")[:2])
        if node.op_type == "Conv" and unit in known:
            strides[node.inputs[0]] = known[unit] / stride_of(node)
        strides[node.outputs[0]] = strides.get(node.inputs[0], 1.0) * stride_of(node)
    return {node: strides.get(node.inputs[0], 1.0) for node in graph}
