"""ROIAlign in parts that stay in the processor's cache, for CPUs."""

from __future__ import annotations

from itertools import pairwise

import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    Builder,
    drop_unused,
    input_of,
    producer_of,
    replace,
    stage_of,
    tagged,
)
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec import ModelSpec

PART_BYTES = 4_000_000
MOST_PARTS = 64


class AlignInParts(ir.passes.InPlacePass):
    """The four neighbours of 1000 proposals' samples take 200 MB if gathered all at once."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        gathered = spec.proposals * spec.box_pool**2 * 4 * spec.pyramid_width * 4
        self.parts = min(gathered // PART_BYTES, MOST_PARTS)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if self.parts < 2:
            return ir.passes.PassResult(model, False)
        (blend,) = (n for n in tagged(model.graph, Tag.BLEND) if stage_of(n) == "box_align")
        gather = producer_of(input_of(blend, 1))
        build = Builder(blend)
        count = build("Shape", input_of(gather, 1), end=1)
        bounds = [
            build("Div", build("Mul", count, part), self.parts) for part in range(self.parts + 1)
        ]
        results = []
        for start, end in pairwise(bounds):
            weights, rows = (
                build("Slice", value, start, end)
                for value in (input_of(blend), input_of(gather, 1))
            )
            results.append(build.again(blend, weights, build("Gather", input_of(gather), rows)))
        replace(blend.outputs[0], build("Concat", *results, axis=0))
        drop_unused(model)
        return ir.passes.PassResult(model, True)
