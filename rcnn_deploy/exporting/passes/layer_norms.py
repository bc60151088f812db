"""Each layer norm as one standard operator, so that no runtime has to recognise its nine."""

from __future__ import annotations

import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    Builder,
    constant_of,
    drop_unused,
    input_of,
    producer_of,
    replace,
    tagged,
)
from rcnn_deploy.core.graph.tags import Tag


def join_layer_norms(model: ir.Model) -> None:
    """The network writes one as (x − mean) / √(variance + ε) × gamma + beta."""

    def before(node: ir.Node, index: int = 0) -> ir.Node:
        return producer_of(input_of(node, index))

    for shift in tagged(model.graph, Tag.LAYER_NORM):
        scale = before(shift)
        centring, root = before(before(scale)), before(before(scale), 1)
        epsilon = float(constant_of(before(root).inputs[1]))
        inputs = input_of(centring), input_of(scale, 1), input_of(shift, 1)
        result = Builder(shift)("LayerNormalization", *inputs, axis=-1, epsilon=epsilon)
        producer_of(result).meta["tag"] = Tag.LAYER_NORM
        replace(shift.outputs[0], result)
    drop_unused(model)
