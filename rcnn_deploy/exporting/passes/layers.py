"""What the rewrites need to know of a graph's nodes."""

from __future__ import annotations

import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    constant_of,
    input_of,
    is_constant,
    only_consumer,
    stage_of,
)

# These move or pick values without arithmetic, so they work in any precision.
MOVERS = frozenset(
    {"Concat", "Gather", "Identity", "MaxPool", "Reshape", "Resize", "Slice", "Transpose"}
)
_NETWORK_STAGES = ("backbone", "pyramid", "rpn", "box_head", "mask_head")


def moved(node: ir.Node) -> list[ir.Value]:
    """The inputs whose values a mover passes on. The others are shapes and indices."""
    return [input_of(node, i) for i in range(len(node.inputs) if node.op_type == "Concat" else 1)]


def is_layer(node: ir.Node) -> bool:
    """A convolution or a dense layer."""
    return (
        node.op_type in ("Conv", "MatMul")
        and stage_of(node) in _NETWORK_STAGES
        and is_constant(node.inputs[1])
    )


def is_merge(node: ir.Node) -> bool:
    """The sum of two feature maps: a residual block's, or the pyramid's."""
    return (
        node.op_type == "Add"
        and stage_of(node) in ("backbone", "pyramid")
        and all(
            (source := input_of(node, i).producer())
            and source.op_type in ("Conv", "Relu", "Resize")
            for i in (0, 1)
        )
    )


def result_of(node: ir.Node) -> ir.Value:
    """A layer's or a merge's output, after its bias and any ReLU."""
    if node.op_type == "MatMul":
        node = only_consumer(node.outputs[0], "Add") or node
    return (only_consumer(node.outputs[0], "Relu") or node).outputs[0]


def has_relu(node: ir.Node) -> bool:
    last = result_of(node).producer()
    return last is not None and last.op_type == "Relu"


def gives_answers(layer: ir.Node) -> bool:
    """Whether the layer's outputs are scores and box deltas, which stay in float32."""
    return stage_of(layer) in ("rpn", "box_head") and not has_relu(layer)


def stride_of(node: ir.Node) -> float:
    """How many times coarser a node's output map is than its input."""
    if "strides" in node.attributes:
        return node.attributes["strides"].as_ints()[0]
    if node.op_type == "Slice" and len(node.inputs) == 5:
        return constant_of(node.inputs[4]).max()
    return 0.5 if node.op_type == "Resize" else 1


def input_strides(graph: ir.Graph) -> dict[ir.Node, float]:
    """How many canvas pixels lie between neighbouring pixels of each node's first input."""
    strides: dict[ir.Value | None, float] = {}
    for node in graph:
        strides[node.outputs[0]] = strides.get(node.inputs[0], 1.0) * stride_of(node)
    return {node: strides.get(node.inputs[0], 1.0) for node in graph}
