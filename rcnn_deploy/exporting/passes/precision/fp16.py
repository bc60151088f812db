"""The network's features in 16-bit floats. Scores, boxes, indices and NMS never are."""

from __future__ import annotations

from collections.abc import Mapping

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
from rcnn_deploy.exporting.passes.tidy import Tidy

# float16 ends at 65504. A layer seen past a quarter of that stays in float32.
LARGEST_VALUE = 16_000


class Fp16(ir.passes.InPlacePass):
    def __init__(self, statistics: Mapping[str, Statistics]) -> None:
        super().__init__()
        self.statistics = statistics

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self._float16: dict[ir.Value, ir.Value] = {}
        fits = {n: self._fits(n) for n in model.graph if is_layer(n) or is_merge(n)}
        for node in list(model.graph):
            operands = self._operands(node)
            if node.op_type == "Shape" and input_of(node) in self._float16:
                node.replace_input_with(0, self._float16[input_of(node)])
            elif operands and fits.get(node, self._reads_float16(node, operands)):
                build = Builder(node)
                result = build.again(node, *(self._lower(build, value) for value in operands))
                restored = build("Cast", result, to=ir.DataType.FLOAT)
                self._float16[restored] = result
                replace(node.outputs[0], restored)
        return Tidy()(model)

    def _fits(self, node: ir.Node) -> bool:
        if tag_of(node) is Tag.PREDICTOR:
            return False
        ranges = (self.statistics[str(value.name)] for value in (input_of(node), result_of(node)))
        weights = (np.abs(constant_of(value)).max() for value in node.inputs if is_constant(value))
        return max(*(max(-seen.low, seen.high) for seen in ranges), *weights) < LARGEST_VALUE

    def _operands(self, node: ir.Node) -> list[ir.Value]:
        """The inputs that would become float16; none if this kind of node never does."""
        if node.op_type in MOVERS:
            return moved(node)
        if node.op_type in ("Add", "Conv", "MatMul", "Relu"):
            return [input_of(node, index) for index in range(len(node.inputs))]
        return []

    def _reads_float16(self, node: ir.Node, operands: list[ir.Value]) -> bool:
        if node.op_type == "MatMul":
            return tag_of(node) is Tag.BLEND and operands[1] in self._float16
        features = [value for value in operands if not is_constant(value)]
        return bool(features) and all(
            value in self._float16 and _was_computed_in_half(value) for value in features
        )

    def _lower(self, build: Builder, value: ir.Value) -> ir.Value:
        if value not in self._float16:
            self._float16[value] = (
                build.constant(constant_of(value).astype(np.float16))
                if is_constant(value)
                else build("Cast", value, to=ir.DataType.FLOAT16)
            )
        return self._float16[value]


def _was_computed_in_half(value: ir.Value) -> bool:
    """As against a float32 result that one layer happened to need as float16."""
    producer = value.producer()
    return producer is not None and producer.op_type == "Cast"
