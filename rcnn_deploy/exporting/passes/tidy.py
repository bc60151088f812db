"""Removing the copies and layout changes that conversion and rewriting leave behind."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    Builder,
    constant_of,
    drop_unused,
    input_of,
    is_constant,
    is_named,
    only_consumer,
    replace,
    tag_of,
)
from rcnn_deploy.core.graph.tags import Tag

# tf2onnx's stand-in for "to the end" in a Slice.
_WHOLE_AXIS = 1_000_000_000


def tidy(model: ir.Model) -> None:
    for node in model.graph:
        if node.op_type == "Slice" and _takes_everything(node):
            _bypass(node, input_of(node))
        elif node.op_type == "Transpose":
            _cancel_transposes(node)
        elif tag_of(node) is Tag.UPSAMPLE and len(node.inputs) == 4:
            _resize_by_scale(node)
        elif tag_of(node) is Tag.POOL:
            _absorb_padding(node)
        elif node.op_type == "Conv":
            _spell_out_padding(node)
            _absorb_bias(node)
        elif node.op_type == "Shape":
            _measure_before_transposing(node)
    drop_unused(model)


def _bypass(node: ir.Node, source: ir.Value) -> None:
    output = node.outputs[0]
    replace(output, Builder(node)("Identity", source) if is_named(output) else source)


def _takes_everything(node: ir.Node) -> bool:
    if not all(map(is_constant, node.inputs[1:])):
        return False
    starts, ends, *rest = (constant_of(value) for value in node.inputs[1:])
    unit_steps = len(rest) < 2 or (rest[1] == 1).all()
    return bool(unit_steps and (starts == 0).all() and (ends >= _WHOLE_AXIS).all())


def _permutation(node: ir.Node | None) -> np.ndarray | None:
    is_transpose = node is not None and node.op_type == "Transpose" and "perm" in node.attributes
    return np.array(node.attributes["perm"].as_ints()) if node and is_transpose else None


def _cancel_transposes(node: ir.Node) -> None:
    before = input_of(node).producer()
    first, second = _permutation(before), _permutation(node)
    if first is None or second is None:
        return
    if before and (first[second] == np.arange(len(first))).all():
        _bypass(node, input_of(before))


def _measure_before_transposing(node: ir.Node) -> None:
    """So that a Transpose isn't kept alive just for its shape."""
    before = input_of(node).producer()
    order = _permutation(before)
    measured_only = all(user.op_type == "Shape" for user in input_of(node).consumers())
    if before and order is not None and measured_only and not node.attributes:
        build = Builder(node)
        replace(node.outputs[0], build("Gather", build("Shape", input_of(before)), order))


def _resize_by_scale(node: ir.Node) -> None:
    """Runtimes have a fast path for a constant scale, and none for a computed size."""
    node.resize_inputs(3)
    node.replace_input_with(1, None)
    node.replace_input_with(2, Builder(node).constant(np.array([1, 1, 2, 2], np.float32)))


def _absorb_padding(node: ir.Node) -> None:
    """With no negative values, the pool's own padding does what a Pad's zeros do."""
    before = input_of(node).producer()
    if before and before.op_type == "Pad":
        pads = constant_of(before.inputs[1])[[2, 3, 6, 7]]
        node.attributes["pads"] = ir.AttrInt64s("pads", pads.tolist())
        node.replace_input_with(0, input_of(before))


def _spell_out_padding(conv: ir.Node) -> None:
    """At a stride of 1, "SAME" doesn't depend on the map's size. The rewrites read `pads` alone."""
    same = conv.attributes.get_string("auto_pad", "") == "SAME_UPPER"
    if same and tuple(conv.attributes.get_ints("strides", (1, 1))) == (1, 1):
        margins = [side // 2 for side in conv.attributes["kernel_shape"].as_ints()]
        del conv.attributes["auto_pad"]
        conv.attributes["pads"] = ir.AttrInt64s("pads", margins * 2)


def _absorb_bias(conv: ir.Node) -> None:
    """tf2onnx leaves it as an Add after a convolution that has absorbed a Pad."""
    add = only_consumer(conv.outputs[0], "Add")
    if add and len(conv.inputs) == 2 and is_constant(add.inputs[1]):
        conv.resize_inputs(3)
        conv.replace_input_with(2, Builder(conv).constant(constant_of(add.inputs[1]).ravel()))
        _bypass(add, conv.outputs[0])
