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
# With several samples a bin, more is gathered than is kept, and smaller parts measured faster.
SAMPLED_PART_BYTES = 800_000
MOST_SAMPLED_PARTS = {"box_align": 256, "mask_align": 64}


def align_in_parts(model: ir.Model, spec: ModelSpec) -> None:
    """The four neighbours of 1000 proposals' samples take 200 MB if gathered all at once."""
    for stage, bins, samples in (
        ("box_align", spec.proposals * spec.box_pool**2, spec.box_bin_samples),
        ("mask_align", spec.max_detections * spec.mask_pool**2, spec.mask_bin_samples),
    ):
        gathered = bins * 4 * (spec.samples(samples) or 2) ** 2 * spec.pyramid_width * 4
        if spec.samples(samples) != 1:
            parts = min(gathered // SAMPLED_PART_BYTES, MOST_SAMPLED_PARTS[stage])
        else:
            parts = min(gathered // PART_BYTES, MOST_PARTS) if stage == "box_align" else 1
        blends = [node for node in tagged(model.graph, Tag.BLEND) if stage_of(node) == stage]
        for blend in blends:
            if parts // len(blends) > 1:
                _split(blend, parts // len(blends))
    drop_unused(model)


def _split(blend: ir.Node, parts: int) -> None:
    gather = producer_of(input_of(blend, 1))
    build = Builder(blend)
    count = build("Shape", input_of(gather, 1), end=1)
    bounds = [build("Div", build("Mul", count, part), parts) for part in range(parts + 1)]
    results = []
    for start, end in pairwise(bounds):
        weights, rows = (
            build("Slice", value, start, end) for value in (input_of(blend), input_of(gather, 1))
        )
        results.append(build.again(blend, weights, build("Gather", input_of(gather), rows)))
    replace(blend.outputs[0], build("Concat", *results, axis=0))
