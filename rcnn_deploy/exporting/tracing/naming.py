"""Naming each node and tensor after its stage, which profiles, rewrites and `verify` rely on."""

from __future__ import annotations

import onnx_ir as ir

from rcnn_deploy.core.contract import STAGES
from rcnn_deploy.core.graph.editing import stage_of


def name_by_stage(model: ir.Model) -> None:
    """A node that the converter added joins the latest stage among its inputs."""
    for node in model.graph:
        scope, _, rest = str(node.name).partition("/")
        # A later head has a number, box_head2, and so has a scope that is opened again: rpn_1.
        stage = scope.rstrip("_0123456789")
        if stage not in STAGES:
            sources = [v.producer() for v in node.inputs if v is not None]
            stage = max((stage_of(n) for n in sources if n), key=STAGES.index, default=STAGES[0])
        if stage != scope:
            node.name = f"{stage}/{scope}/{rest}".rstrip("/")
        for index, value in enumerate(node.outputs):
            if not value.is_graph_output():
                value.name = f"{node.name}:{index}"
