"""An fp16 graph remade so that a CPU rounds it as a GPU does.

On a CPU, onnxruntime runs a chain of float16 operators in float32, and drops the casts between
them at every level of optimisation. Nothing is rounded, and nothing overflows. It does keep a cast
to float16 and straight back. So here every operator is float32, with such a pair after it.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder, constant_of, expose
from rcnn_deploy.exporting.passes.layers import MOVERS

FLOAT16, FLOAT32 = ir.DataType.FLOAT16, ir.DataType.FLOAT
LARGEST_FLOAT16 = np.float32(np.finfo(np.float16).max)
# Their results are values that they were given, which are rounded already.
_EXACT = MOVERS | {"Relu"}


def round_to_float16(model: ir.Model) -> dict[str, str]:
    """Sums inside one operator stay in float32, as they do on tensor cores.

    Each rounded tensor's sum becomes an output, which is not finite if the tensor overflowed.
    Returns the name of the node for each such output, in the order that they run.
    """
    sums: dict[str, str] = {}
    graph = model.graph
    half = {value for value in graph.initializers.values() if value.dtype == FLOAT16}
    for value in half:
        value.const_value = ir.tensor(constant_of(value).astype(np.float32), name=value.name)
        value.dtype = FLOAT32
    computed = []
    for node in graph:
        if _gives_float16(node, half):
            half.update(node.outputs)
            for output in node.outputs:
                output.dtype = FLOAT32
            if node.op_type == "Cast":
                node.attributes["to"] = ir.AttrInt64("to", FLOAT32)
            if node.op_type not in _EXACT:
                computed.append(node)
    for node in computed:
        for output in node.outputs:
            total = _round(output, Builder(node))
            sums[str(total.name)] = str(node.name).partition("~")[0]
            expose(graph, [total])
    graph.sort()
    return sums


def _gives_float16(node: ir.Node, half: set[ir.Value]) -> bool:
    if node.op_type == "Cast":
        return node.attributes["to"].as_int() == FLOAT16
    return node.op_type != "Shape" and not half.isdisjoint(node.inputs)


def _round(value: ir.Value, build: Builder) -> ir.Value:
    """Give `value`'s users its rounded form, and return the sum of that."""
    uses = list(value.uses())
    rounded = build("Cast", build("Cast", value, to=FLOAT16), to=FLOAT32)
    total = build("ReduceSum", rounded, keepdims=0)
    # The sum has told of any infinity. Passed on, it would end the run at an index made from NaN.
    finite = build("Clip", rounded, -LARGEST_FLOAT16, LARGEST_FLOAT16)
    for node, index in uses:
        node.replace_input_with(index, finite)
    return total
