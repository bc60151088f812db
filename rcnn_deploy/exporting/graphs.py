"""From the converted graph to the bytes of a file, for a target and a precision."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.graph.editing import serialise
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.exporting.passes.cpu.bands import cut_into_bands
from rcnn_deploy.exporting.passes.cpu.deformable import deform_in_parts
from rcnn_deploy.exporting.passes.cpu.roi_parts import align_in_parts
from rcnn_deploy.exporting.passes.cpu.sums import declare_sums
from rcnn_deploy.exporting.passes.cpu.winograd import use_winograd
from rcnn_deploy.exporting.passes.cuda.long_rankings import sort_long_rankings
from rcnn_deploy.exporting.passes.cuda.mask_counts import round_mask_count
from rcnn_deploy.exporting.passes.cuda.replay_map import write_replay_map
from rcnn_deploy.exporting.passes.cuda.tensorrt import cast_pixels_first, declare_shapes
from rcnn_deploy.exporting.passes.cuda.tie_order import break_ties
from rcnn_deploy.exporting.passes.paste import add_pasting
from rcnn_deploy.exporting.passes.precision.calibration import Statistics
from rcnn_deploy.exporting.passes.precision.fp16 import to_fp16
from rcnn_deploy.exporting.passes.precision.int8 import to_int8
from rcnn_deploy.exporting.proof.operators import check_graph

# The photo that rewrites are sized for, unless the shape is fixed.
USUAL_PHOTO = (768, 1024)


def rewritten(
    plain: ir.Model, info: ModelInfo, statistics: Mapping[str, Statistics] | None = None
) -> ir.Model:
    """A copy of `plain` as `info` describes it. Only float32 needs no `statistics`."""
    model, spec, statistics = plain.clone(), info.spec, statistics or {}
    if info.target == "cpu":
        align_in_parts(model, spec)
    else:
        break_ties(model)
        cast_pixels_first(model)
        if spec.masks:
            round_mask_count(model)
        write_replay_map(model, spec)
        sort_long_rankings(model)
    if info.precision == "int8":
        to_int8(model, statistics, whole_blends=spec.blends_are_whole)
    elif info.precision == "fp16":
        to_fp16(model, statistics)
    elif info.target == "cpu":
        _speed_up_convolutions(model, spec)
    if info.target == "cpu":
        deform_in_parts(model, spec.layer_table(), _usual_canvas(model, spec))
    if info.paste:
        add_pasting(model, spec)
    if info.target == "cuda":
        declare_shapes(model)
    return labelled(model, info)


def _fixed_size(model: ir.Model) -> tuple[int, int] | None:
    height, width = (model.graph.inputs[0].shape or ())[1:3]
    return (height, width) if isinstance(height, int) and isinstance(width, int) else None


def _usual_canvas(model: ir.Model, spec: ModelSpec) -> tuple[int, int]:
    return place(spec, *(_fixed_size(model) or USUAL_PHOTO)).canvas


def _speed_up_convolutions(model: ir.Model, spec: ModelSpec) -> None:
    canvas = _usual_canvas(model, spec)
    one_canvas = _fixed_size(model) is not None or spec.canvas == "square"
    table = spec.layer_table()
    layers = table.layers
    # Only a backbone of mostly 1×1 convolutions pays for the changes of layout.
    sides = [layer.shape[0] for layer in layers("backbone")]
    banded = one_canvas and 2 * sides.count(1) > len(sides)
    # Bands hold convolutions and sums alone.
    banded &= all(layer.norm != "group" for layer in layers("backbone", "pyramid"))
    banded &= spec.pyramid_merge == "sum" and not spec.deformable_stages
    banded &= spec.backbone_family == "resnet"
    if banded:
        cut_into_bands(model, canvas[1])
    else:
        declare_sums(model)
    use_winograd(model, canvas, spec.proposals, spec.box_pool, table)


def labelled(model: ir.Model, info: ModelInfo) -> ir.Model:
    model.metadata_props.update(info.to_metadata())
    return model


def checked_bytes(model: ir.Model) -> bytes:
    content = serialise(model)
    check_graph(model.graph, content)
    return content
