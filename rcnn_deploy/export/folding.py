"""Working out, once, every node whose inputs are all constants."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from rcnn_deploy.core.contract import OPSET
from rcnn_deploy.export.editing import add_constant, constant_of, drop_unused, is_constant


class FoldConstants(ir.passes.InPlacePass):
    """This is where batch norm goes into the kernels."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        folded = False
        for node in model.graph:
            inputs = [value for value in node.inputs if value is not None]
            if not all(map(is_constant, inputs)) or any(v.is_graph_output() for v in node.outputs):
                continue
            evaluator = ReferenceEvaluator(ir.to_proto(node), opsets={"": OPSET})
            results = evaluator.run(None, {str(v.name): constant_of(v) for v in inputs})
            for output, values in zip(node.outputs, results, strict=True):
                constant = add_constant(model.graph, f"{output.name}~", np.asarray(values))
                output.replace_all_uses_with(constant)
            folded = True
        drop_unused(model)
        return ir.passes.PassResult(model, folded)
