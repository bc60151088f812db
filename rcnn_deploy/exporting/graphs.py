"""From the converted graph to the bytes of a file, for a target and a precision."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.exporting.passes.cpu.bands import Bands
from rcnn_deploy.exporting.passes.cpu.roi_parts import AlignInParts
from rcnn_deploy.exporting.passes.cpu.sums import DeclareSums
from rcnn_deploy.exporting.passes.cpu.winograd import Winograd
from rcnn_deploy.exporting.passes.cuda.integer_sizes import IntegerSizes
from rcnn_deploy.exporting.passes.cuda.long_rankings import SortLongRankings
from rcnn_deploy.exporting.passes.cuda.mask_counts import RoundMaskCount
from rcnn_deploy.exporting.passes.cuda.replay_map import WriteReplayMap
from rcnn_deploy.exporting.passes.cuda.tensorrt import CastPixelsFirst, DeclareShapes
from rcnn_deploy.exporting.passes.cuda.tie_order import BreakTies
from rcnn_deploy.exporting.passes.precision.calibration import Statistics
from rcnn_deploy.exporting.passes.precision.fp16 import Fp16
from rcnn_deploy.exporting.passes.precision.int8 import Int8
from rcnn_deploy.exporting.proof.operators import check_graph

# The photo that rewrites are sized for, unless the shape is fixed.
USUAL_PHOTO = (768, 1024)


def rewritten(
    plain: ir.Model, info: ModelInfo, statistics: Mapping[str, Statistics] | None = None
) -> ir.Model:
    """A copy of `plain` as `info` describes it. Only float32 needs no `statistics`."""
    passes: list[ir.passes.PassBase] = []
    if info.target == "cpu":
        passes.append(AlignInParts(info.spec))
    else:
        passes += [BreakTies(), IntegerSizes(info.spec), CastPixelsFirst()]
        passes += [RoundMaskCount()] if info.spec.masks else []
        passes += [WriteReplayMap(info.spec), SortLongRankings()]
    if info.precision != "fp32":
        assert statistics is not None
        whole = info.spec.roi_grid != "unaligned"
        passes.append(Int8(statistics, whole) if info.precision == "int8" else Fp16(statistics))
    elif info.target == "cpu":
        passes += _float32_cpu_passes(plain, info.spec)
    if info.target == "cuda":
        passes.append(DeclareShapes())
    model = plain.clone()
    for rewrite in passes:
        rewrite(model)
    return labelled(model, info)


def _float32_cpu_passes(plain: ir.Model, spec: ModelSpec) -> list[ir.passes.PassBase]:
    height, width = (plain.graph.inputs[0].shape or ())[1:3]
    fixed = (height, width) if isinstance(height, int) and isinstance(width, int) else None
    canvas = place(spec, *(fixed or USUAL_PHOTO)).canvas
    one_canvas = fixed is not None or spec.canvas == "square"
    # Basic blocks have too few 1×1 convolutions to pay for the changes of layout.
    banded = one_canvas and spec.block == "bottleneck"
    # Bands hold convolutions and sums alone.
    banded &= "group" not in (spec.backbone_norm, spec.pyramid_norm) and spec.pyramid_merge == "sum"
    winograd = Winograd(canvas, spec.proposals, spec.box_pool)
    return [Bands(canvas[1]) if banded else DeclareSums(), winograd]


def labelled(model: ir.Model, info: ModelInfo) -> ir.Model:
    model.metadata_props.update(info.to_metadata())
    return model


def checked_bytes(model: ir.Model) -> bytes:
    proto = ir.to_proto(model)
    check_graph(proto)
    return proto.SerializeToString()
