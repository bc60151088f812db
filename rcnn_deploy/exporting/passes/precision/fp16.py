"""The network's features in 16-bit floats. Scores, boxes, indices and NMS never are."""

from __future__ import annotations

from collections.abc import Container, Mapping

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    Builder,
    constant_of,
    input_of,
    is_constant,
    replace,
    tag_of,
)
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.exporting.passes.layers import MOVERS, is_layer, is_merge, moved, result_of
from rcnn_deploy.exporting.passes.precision.calibration import Statistics
from rcnn_deploy.exporting.passes.tidy import tidy

# float16 ends at 65504. A layer seen past a quarter of that stays in float32.
LARGEST_VALUE = 16_000


def to_fp16(model: ir.Model, statistics: Mapping[str, Statistics]) -> None:
    float16: dict[ir.Value, ir.Value] = {}  # By each float32 value, its float16 form.
    fits = {n: _fits(n, statistics) for n in model.graph if is_layer(n) or is_merge(n)}
    for node in list(model.graph):
        operands = _operands(node)
        if node.op_type == "Shape" and input_of(node) in float16:
            node.replace_input_with(0, float16[input_of(node)])
        elif operands and fits.get(node, _reads_float16(node, operands, float16)):
            build = Builder(node)
            result = build.again(node, *(_lower(build, value, float16) for value in operands))
            restored = build("Cast", result, to=ir.DataType.FLOAT)
            float16[restored] = result
            replace(node.outputs[0], restored)
    tidy(model)


def _fits(node: ir.Node, statistics: Mapping[str, Statistics]) -> bool:
    if tag_of(node) is Tag.PREDICTOR:
        return False
    ranges = (statistics[str(value.name)] for value in (input_of(node), result_of(node)))
    weights = (np.abs(constant_of(value)).max() for value in node.inputs if is_constant(value))
    return max(*(max(-seen.low, seen.high) for seen in ranges), *weights) < LARGEST_VALUE


def _operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that would become float16; none if this kind of node never does."""
    if node.op_type in MOVERS:
        return moved(node)
    if node.op_type in ("Add", "Conv", "MatMul", "Relu"):
        return [input_of(node, index) for index in range(len(node.inputs))]
    return []


def _reads_float16(node: ir.Node, operands: list[ir.Value], float16: Container[ir.Value]) -> bool:
    if node.op_type == "MatMul":
        return tag_of(node) is Tag.BLEND and operands[1] in float16
    features = [value for value in operands if not is_constant(value)]
    return bool(features) and all(
        value in float16 and _was_computed_in_half(value) for value in features
    )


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
