"""The one description of the network: from a spec to its table of layers, without TensorFlow."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rcnn_deploy.core.spec.dinov2 import Dinov2Spec
from rcnn_deploy.core.spec.heads import numbered
from rcnn_deploy.core.spec.layers import LayerTable, Norm, Step, check_summed
from rcnn_deploy.core.spec.resnet import ResNetSpec
from rcnn_deploy.core.spec.stages import PYRAMID_LEVELS, BackboneSpec
from rcnn_deploy.core.spec.swin import SwinSpec

if TYPE_CHECKING:
    from rcnn_deploy.core.spec.model import ModelSpec

# By `backbone_family`. Each is also a base of `ModelSpec`, which makes its keys settable.
BACKBONES: dict[str, type[BackboneSpec]] = {
    "resnet": ResNetSpec,
    "dinov2": Dinov2Spec,
    "swin": SwinSpec,
}
DETAIL = "pyramid/detail"
CANVAS = Step("preprocess", "canvas", (), width=3, cells=1)


def describe_network(spec: ModelSpec, masks: bool) -> LayerTable:
    """Raises ValueError where the spec's widths don't fit together."""
    table = LayerTable(spec.layer_widths)
    table.backbone_outputs = spec.only(BACKBONES[spec.backbone_family]).add_layers(table, CANVAS)
    levels = _add_pyramid(table, spec)

    def reading(stage: str, cells: float) -> Step:
        """What a head takes from the pyramid, whose levels all share that head's weights."""
        return table.add(Step(stage, "input", levels, spec.pyramid_width, cells))

    _add_rpn(table, spec, reading("rpn", sum(4.0**-level for level in spec.rpn_levels)))
    for stage in spec.box_stages:
        _add_box_head(table, spec, reading(stage, spec.box_pool**2))
    detail = _add_detail(table, spec, levels) if masks and spec.mask_detail_convs else None
    for stage in spec.mask_stages if masks else ():
        _add_mask_head(table, spec, reading(stage, spec.mask_pool**2), detail)
    return table


def _normed(norm: Norm) -> dict[str, Any]:
    """A norm has a shift of its own, which takes the place of the bias."""
    return {"norm": norm, "bias": norm == "none"}


def _add_pyramid(table: LayerTable, spec: ModelSpec) -> tuple[str, ...]:
    width, norm, levels = spec.pyramid_width, _normed(spec.pyramid_norm), []
    for level, source in zip(PYRAMID_LEVELS, table.backbone_outputs, strict=True):
        if source.cells != 4.0**-level:
            raise ValueError(f"the pyramid needs {source.name} at a stride of {2**level}")
        if level not in spec.used_levels:  # Its weights are kept, but they never run.
            source = replace(source, cells=0)
        lateral = table.conv(f"pyramid/lateral{level}", source, 1, width, role="lateral", **norm)
        check_summed(lateral, table.layers("pyramid")[0])
        output = table.conv(f"pyramid/output{level}", lateral, 3, width, role="level", **norm)
        # It reads the sum of its own lateral layer and all the coarser ones.
        merged = tuple(f"pyramid/lateral{n}" for n in PYRAMID_LEVELS if n >= level)
        levels.append(table.add(replace(output, sources=merged)).name)
    return tuple(levels)


def _add_rpn(table: LayerTable, spec: ModelSpec, x: Step) -> None:
    for number in range(1, spec.rpn_convs + 1):
        name, stride = numbered("rpn/hidden", number), spec.anchor_stride if number == 1 else 1
        x = table.conv(name, x, 3, spec.rpn_width, stride=stride, symmetric=False, relu=True)
    table.conv("rpn/logits", x, 1, spec.anchors_per_cell, role="logits")
    table.conv("rpn/deltas", x, 1, 4 * spec.anchors_per_cell, role="deltas")


def _add_box_head(table: LayerTable, spec: ModelSpec, x: Step) -> None:
    stage, norm = x.stage, _normed(spec.box_conv_norm)
    for number in range(1, spec.box_convs + 1):
        x = table.conv(f"{stage}/conv{number}", x, 3, spec.box_conv_width, relu=True, **norm)
    x = replace(x, width=spec.box_pool**2 * x.width, cells=1)  # Flattened.
    norm = {"norm": "batch" if spec.head_norm else "none"}
    for number in range(1, spec.box_dense_layers + 1):
        x = table.dense(f"{stage}/fc{number}", x, spec.box_width, relu=True, **norm)
    scores = 1 + spec.num_classes + spec.hidden_classes
    columns = {"per_class": 1, "background": True, "with_hidden": True}
    table.dense(f"{stage}/logits", x, scores, role="logits", **columns)
    # Before the last head, a box moves as its likeliest class says, and that may be a hidden one.
    with_hidden = stage != spec.box_stages[-1]
    boxes = spec.num_classes + with_hidden * spec.hidden_classes if spec.box_per_class else 1
    columns = {"per_class": 4 * spec.box_per_class, "with_hidden": with_hidden}
    table.dense(f"{stage}/deltas", x, 4 * boxes, role="deltas", **columns)


def _add_detail(table: LayerTable, spec: ModelSpec, levels: tuple[str, ...]) -> Step:
    """A narrow copy of the finest level that boxes are pooled from, which is cheap to pool."""
    finest = table.steps[levels[PYRAMID_LEVELS.index(spec.roi_first_level)]]
    return table.conv(DETAIL, finest, 1, spec.mask_upsample_width or spec.mask_width)


def _add_mask_head(table: LayerTable, spec: ModelSpec, x: Step, detail: Step | None) -> None:
    stage, norm = x.stage, _normed(spec.mask_conv_norm)
    if spec.head_norm and spec.mask_conv_norm == "none":
        norm["norm"] = "batch"
    for number in range(1, spec.mask_convs + 1):
        x = table.conv(f"{stage}/conv{number}", x, 3, spec.mask_width, relu=True, **norm)
        if number == 1 and spec.mask_context_convs:
            x = _add_context(table, spec, x)
    width = spec.mask_upsample_width or spec.mask_width
    for number in range(1, spec.mask_upsamples + 1):
        name, joining = numbered(f"{stage}/upsample", number), detail if number == 1 else None
        x = _add_upsample(table, name, x, width, joining)
        for conv in range(1, spec.mask_detail_convs + 1) if joining else ():
            x = table.conv(f"{stage}/detail{conv}", x, 3, width, relu=True)
    # Only the column of an object's own class is computed, which is a share of the kernel.
    masks, per_class = (spec.num_classes, 1) if spec.mask_per_class else (1, 0)
    x = replace(x, cells=x.cells / masks)
    table.dense(f"{stage}/logits", x, masks, role="logits", per_class=per_class)


def _add_context(table: LayerTable, spec: ModelSpec, source: Step) -> Step:
    if spec.mask_pool % 2:
        raise ValueError(f"mask_context_convs needs an even mask_pool, not {spec.mask_pool}")
    x, stage = source, source.stage
    for number in range(1, spec.mask_context_convs + 1):
        name, stride = f"{stage}/context{number}", 2 if number == 1 else 1
        x = table.conv(name, x, 3, 2 * spec.mask_width, stride=stride, relu=True)
    return _add_upsample(table, f"{stage}/context_upsample", x, spec.mask_width, source)


def _add_upsample(table: LayerTable, name: str, x: Step, width: int, added: Step | None) -> Step:
    """Double the side. Any `added` map joins the result before its ReLU."""
    x = table.dense(name, x, width, role="upsample", relu=not added)
    x = replace(x, cells=4 * x.cells)
    return table.sum(f"{name}_sum", x, added) if added else x
