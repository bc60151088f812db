"""Reading and extending an ONNX graph: what every rewrite needs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from rcnn_deploy.core.graph.tags import Tag

CHANNELS_LAST, CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]

_numbers = itertools.count()


class Builder:
    """Adds nodes just before `anchor`, named after it: `build("Add", x, np.float32(1))`.

    An input that isn't a graph value becomes a constant; Python's integers become int64.
    """

    def __init__(self, anchor: ir.Node) -> None:
        assert anchor.graph is not None
        self.anchor, self.graph = anchor, anchor.graph

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(self, count: int, op_type: str, *inputs: Any, **attributes: Any) -> list[ir.Value]:
        """A node with `count` outputs."""
        values = [x if x is None or isinstance(x, ir.Value) else self.constant(x) for x in inputs]
        node = ir.node(op_type, values, attributes, num_outputs=count, name=self._name(op_type))
        for index, output in enumerate(node.outputs):
            output.name = f"{node.name}:{index}"
        self.graph.insert_before(self.anchor, node)
        return list(node.outputs)

    def again(self, node: ir.Node, *inputs: ir.Value) -> ir.Value:
        """`node`'s operation once more, with its leading inputs swapped for these."""
        result = self(node.op_type, *inputs, *node.inputs[len(inputs) :], **node.attributes)
        producer_of(result).meta.update(node.meta)
        return result

    def divide(self, value: Any, by: Any) -> tuple[ir.Value, ir.Value]:
        """The quotient and the remainder of integers."""
        quotient = self("Div", value, by)
        return quotient, self("Sub", value, self("Mul", quotient, by))

    def constant(self, values: Any) -> ir.Value:
        return add_constant(self.graph, self._name("constant"), np.asarray(values))

    def _name(self, kind: str) -> str:
        return f"{str(self.anchor.name).partition('~')[0]}~{kind}{next(_numbers)}"


def add_constant(graph: ir.Graph, name: str, values: np.ndarray) -> ir.Value:
    tensor = ir.tensor(values, name=name)
    value = ir.val(name, tensor.dtype, values.shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def is_constant(value: ir.Value | None) -> bool:
    """An initializer that is also an input is only a default."""
    return value is not None and value.const_value is not None and not value.is_graph_input()


def constant_of(value: ir.Value | None) -> np.ndarray:
    assert value is not None and value.const_value is not None
    return value.const_value.numpy()


def input_of(node: ir.Node, index: int = 0) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def producer_of(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def tag_of(node: ir.Node) -> Tag | None:
    return node.meta.get("tag")


def tagged(graph: ir.Graph, *tags: Tag) -> list[ir.Node]:
    return [node for node in graph if tag_of(node) in tags]


def only_consumer(value: ir.Value, op_type: str) -> ir.Node | None:
    """The node that uses `value`, if it is the only one and of this type."""
    users = value.consumers()
    alone = len(users) == 1 and not value.is_graph_output()
    return users[0] if alone and users[0].op_type == op_type else None


def downstream(value: ir.Value, through_shapes: bool = True) -> set[ir.Node]:
    """The nodes that depend on `value`; without `through_shapes`, on more than its size."""
    found: set[ir.Node] = set()
    waiting = [value]
    while waiting:
        for node in waiting.pop().consumers():
            if node not in found and (through_shapes or node.op_type != "Shape"):
                found.add(node)
                waiting += node.outputs
    return found


def stage_of(item: ir.Node | ir.Value) -> str:
    return str(item.name).partition("/")[0]


def is_named(value: ir.Value) -> bool:
    """Whether this is an output, or a stage's result that `verify` looks up by name."""
    return value.producer() is not None and ":" not in str(value.name)


def replace(old: ir.Value, new: ir.Value) -> None:
    """Make every user of `old` read `new`, which takes over any name that matters."""
    if is_named(old):
        new.name, old.name = old.name, new.name
        new.type, new.shape = old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def rewire(value: ir.Value, change: Callable[[Builder], ir.Value]) -> None:
    """Make the nodes that use `value` read what `change` builds, which may itself use `value`.

    If that adds nodes, sort the graph afterwards.
    """
    uses = list(value.uses())
    new = change(Builder(uses[0].node))
    for node, index in uses:
        node.replace_input_with(index, new)


def expose(graph: ir.Graph, values: Iterable[ir.Value]) -> None:
    """Make `values` outputs of the graph too."""
    graph.outputs.extend(value for value in values if not value.is_graph_output())


def parse(content: bytes) -> ir.Model:
    return ir.from_proto(onnx.load_model_from_string(content))


def serialise(model: ir.Model) -> bytes:
    return ir.to_proto(model).SerializeToString()


def drop_unused(model: ir.Model) -> None:
    common.RemoveUnusedNodesPass()(model)
