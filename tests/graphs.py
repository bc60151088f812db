"""Tiny ONNX graphs for testing what a pass adds, and a look inside whole ones."""

import onnx_ir as ir

from rcnn_deploy.core.contract import OPSET
from rcnn_deploy.core.graph.editing import Builder
from rcnn_deploy.exporting.proof.probing import with_stage_outputs
from rcnn_deploy.inference.runtime.session import Session


def probe(content, spec, device):
    """A session that also gives each stage's tensors."""
    return Session(with_stage_outputs(content, spec), device)


def built(function, *examples):
    """The graph that `function(build, *inputs)` makes. Its inputs are called "0", "1" and so on."""
    inputs = [
        ir.val(str(index), ir.DataType.from_numpy(example.dtype), example.shape)
        for index, example in enumerate(examples)
    ]
    anchor = ir.node("Identity", inputs[:1], name="test")
    graph = ir.Graph(inputs, [], nodes=[anchor], opset_imports={"": OPSET}, name="test")
    graph.outputs.extend(function(Builder(anchor), *inputs))
    graph.remove(anchor, safe=True)
    return ir.Model(graph, ir_version=8)
