"""The network's features in 16-bit floats. Scores, boxes, indices and NMS never are.

Nor are a transformer's layer norms, or the sums that they read. Those can grow with each block,
and each would add its rounding to them.
"""

from __future__ import annotations

from collections.abc import Container, Mapping

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    Builder,
    constant_of,
    input_of,
    is_constant,
    producer_of,
    replace,
    tag_of,
)
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.exporting.passes.layers import MOVERS, is_layer, is_merge, moved, result_of
from rcnn_deploy.exporting.passes.precision.calibration import Statistics
from rcnn_deploy.exporting.passes.tidy import tidy

# float16 ends at 65504. A layer seen past a quarter of that stays in float32.
LARGEST_VALUE = 16_000
# Softmax reads the differences between scores, and from here float16's steps are an eighth or more.
LARGEST_SCORE = 128


def to_fp16(model: ir.Model, statistics: Mapping[str, Statistics]) -> None:
    float16: dict[ir.Value, ir.Value] = {}  # By each float32 value, its float16 form.
    fits = {n: _fits(n, statistics) for n in model.graph if is_layer(n) or is_merge(n)}
    inner = _attention_and_gelu(model.graph, fits, statistics)
    fits |= inner
    for node in list(model.graph):
        operands = _operands(node, node in inner)
        if node.op_type == "Shape" and input_of(node) in float16:
            node.replace_input_with(0, float16[input_of(node)])
        elif operands and fits.get(node, _reads_float16(node, operands, float16)):
            _run_in_half(node, operands, float16)
    tidy(model)


def _attention_and_gelu(
    graph: ir.Graph, fits: Mapping[ir.Node, bool], statistics: Mapping[str, Statistics]
) -> dict[ir.Node, bool]:
    """Their nodes, which are float16 if the layer before them is and attention's scores fit.

    Softmax is safe there, as CUDA's subtracts the largest score and sums in float32.
    """
    found: dict[ir.Node, bool] = {}
    for layer in filter(is_layer, graph):
        nodes = _until_next_layer(layer)
        if any(node.op_type == "Erf" or tag_of(node) is Tag.ATTENTION for node in nodes):
            scores = [
                statistics[str(result_of(node).name)] for node in nodes if _gives_scores(node)
            ]
            are_small = all(max(-seen.low, seen.high) < LARGEST_SCORE for seen in scores)
            found |= dict.fromkeys(nodes, fits[layer] and are_small)
    return found


def _gives_scores(node: ir.Node) -> bool:
    return tag_of(node) is Tag.ATTENTION and producer_of(input_of(node)).op_type != "Softmax"


def _until_next_layer(layer: ir.Node) -> set[ir.Node]:
    found: set[ir.Node] = set()
    waiting = [result_of(layer)]
    while waiting:
        for node in waiting.pop().consumers():
            if not (node in found or is_layer(node) or node.op_type == "Shape"):
                found.add(node)
                waiting += node.outputs
    return found


def _fits(node: ir.Node, statistics: Mapping[str, Statistics]) -> bool:
    if tag_of(node) is Tag.PREDICTOR:
        return False
    ranges = (statistics[str(value.name)] for value in (input_of(node), result_of(node)))
    weights = (np.abs(constant_of(value)).max() for value in node.inputs if is_constant(value))
    return max(*(max(-seen.low, seen.high) for seen in ranges), *weights) < LARGEST_VALUE


def _operands(node: ir.Node, is_inner: bool) -> list[ir.Value]:
    """The inputs that would become float16; none if this kind of node never does."""
    if node.op_type in MOVERS or (is_inner and node.op_type == "Split"):
        return moved(node)
    if is_inner or node.op_type in ("Add", "Conv", "MatMul", "Relu"):
        return [input_of(node, index) for index in range(len(node.inputs))]
    return []


def _reads_float16(node: ir.Node, operands: list[ir.Value], float16: Container[ir.Value]) -> bool:
    if node.op_type == "MatMul":
        return tag_of(node) is Tag.BLEND and operands[1] in float16
    features = [value for value in operands if not is_constant(value)]
    is_normed = any(tag_of(user) is Tag.LAYER_NORM for user in node.outputs[0].consumers())
    if is_normed and len(features) > 1:  # A transformer's residual sum.
        return False
    return bool(features) and all(
        value in float16 and _was_computed_in_half(value) for value in features
    )


def _run_in_half(
    node: ir.Node, operands: list[ir.Value], float16: dict[ir.Value, ir.Value]
) -> None:
    build = Builder(node)
    inputs = [*(_lower(build, value, float16) for value in operands), *node.inputs[len(operands) :]]
    results = build.several(len(node.outputs), node.op_type, *inputs, **node.attributes)
    producer_of(results[0]).meta.update(node.meta)
    for output, result in zip(node.outputs, results, strict=True):
        restored = build("Cast", result, to=ir.DataType.FLOAT)
        float16[restored] = result
        replace(output, restored)


def _lower(build: Builder, value: ir.Value, float16: dict[ir.Value, ir.Value]) -> ir.Value:
    if value not in float16:
        float16[value] = (
            build.constant(constant_of(value).astype(np.float16))
            if is_constant(value)
            else build("Cast", value, to=ir.DataType.FLOAT16)
        )
    return float16[value]


def _was_computed_in_half(value: ir.Value) -> bool:
    """False for a float32 result that has a float16 form only because some layer read it so."""
    producer = value.producer()
    return producer is not None and producer.op_type == "Cast"
