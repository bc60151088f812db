"""Working out, once, whatever a graph would compute the same way in every run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from rcnn_deploy.core.contract import OPSET
from rcnn_deploy.core.graph.editing import (
    add_constant,
    constant_of,
    drop_unused,
    input_of,
    is_constant,
)

# Shape inference reads the values of inputs that hold a shape, axes or a count. Those are short.
_LONGEST_SHAPE = 8


def fold_constants(model: ir.Model) -> None:
    """This is where batch norm goes into the kernels."""
    for node in model.graph:
        _fold(node)
    drop_unused(model)


def fold_shapes(model: ir.Model) -> None:
    """For a graph whose inputs have fixed shapes: give each tensor its own, and fold `Shape`."""
    for node in model.graph:
        if node.op_type == "Shape":
            shape = input_of(node).shape
            assert shape is not None
            part = slice(node.attributes.get_int("start"), node.attributes.get_int("end"))
            _make_constant(node, [np.array(shape.numpy()[part], np.int64)])
        elif not _fold(node):
            _infer_types(node)
    drop_unused(model)


def _fold(node: ir.Node) -> bool:
    inputs = [value for value in node.inputs if value is not None]
    if not all(map(is_constant, inputs)) or any(v.is_graph_output() for v in node.outputs):
        return False
    evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": OPSET})
    _make_constant(node, evaluator.run(None, {str(v.name): constant_of(v) for v in inputs}))
    return True


def _make_constant(node: ir.Node, results: Iterable[Any]) -> None:
    assert node.graph is not None
    for output, values in zip(node.outputs, results, strict=True):
        output.replace_all_uses_with(
            add_constant(node.graph, f"{output.name}~", np.asarray(values))
        )


def _infer_types(node: ir.Node) -> None:
    inputs = {str(value.name): value for value in node.inputs if value is not None}
    shapes = {
        name: onnx.numpy_helper.from_array(constant_of(value))
        for name, value in inputs.items()
        if is_constant(value) and constant_of(value).size <= _LONGEST_SHAPE
    }
    types = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op_type, OPSET),
        ir.serde.serialize_node(node),
        {name: ir.serde.serialize_value(value).type for name, value in inputs.items()},
        shapes,
    )
    for output in node.outputs:
        output.type = ir.serde.deserialize_type_proto_for_type(types[str(output.name)])
        output.shape = ir.serde.deserialize_type_proto_for_shape(types[str(output.name)])
