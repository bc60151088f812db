"""ResNets of basic or bottleneck blocks: their settings and their layers."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from rcnn_deploy.core.spec.fields import setting
from rcnn_deploy.core.spec.layers import Layer, LayerTable, Step
from rcnn_deploy.core.spec.stages import BackboneSpec, OptionalWidth, Width

Blocks = Annotated[int, Field(ge=1, le=64)]


class ResNetSpec(BackboneSpec):
    block: Literal["basic", "bottleneck"] = setting("basic", "structural")
    """The kind of residual block. ResNet-18 has basic blocks, and ResNet-50 has bottlenecks."""
    stage_blocks: tuple[Blocks, Blocks, Blocks, Blocks] = setting((2, 2, 2, 2), "structural")
    """The number of blocks in each of the four stages."""
    stem_width: int = setting(64, "structural", ge=1, le=256)
    """The width of the stem, which is the first convolution. The four stages are 1, 2, 4 and 8
    times as wide, and a bottleneck's output is 4 times wider again."""
    stride_on: Literal["spatial", "first"] = setting("spatial", "trained")
    """Which convolution of a bottleneck halves the map: the 3×3 (`spatial`) or the first 1×1."""
    pool_padding: Literal["symmetric", "end"] = setting("symmetric", "trained")
    """Whether the pool after the stem pads all four sides, or only the bottom and right (`end`)."""
    backbone_bias: bool = setting(False, "structural")
    """Whether the backbone's convolutions have a bias as well as a norm."""
    backbone_norm: Literal["batch", "group"] = setting("batch", "structural")
    """The norm that follows each of the backbone's convolutions."""
    bottleneck_width: OptionalWidth = setting(0, "structural")
    """The width inside the first stage's bottlenecks. 0 means `stem_width`."""
    bottleneck_groups: Width = setting(1, "structural")
    """The number of groups in a bottleneck's 3×3 convolution. A ResNeXt has more than one."""
    deformable_stages: tuple[Literal[2, 3, 4, 5], ...] = setting((), "structural", max_length=4)
    """The stages, counted from 2, in which each block's second convolution is deformable: a
    further layer predicts how far each of the kernel's nine taps moves at each pixel."""
    deformable_modulated: bool = setting(False, "structural")
    """Whether that layer also predicts a weight for each tap, as in version 2 of the method."""
    deformable_groups: int = setting(1, "structural", ge=1, le=64)
    """The number of equal runs of channels that each have their own offsets."""

    def add_layers(self, table: LayerTable, canvas: Step) -> list[Step]:
        return self._add_stages(table, canvas, len(self.stage_blocks))

    def _add_stages(self, table: LayerTable, canvas: Step, count: int) -> list[Step]:
        """Add the stem and the first `count` stages, and return each stage's last step."""
        norm = {"norm": self.backbone_norm, "bias": self.backbone_bias}
        stem = table.conv(
            "backbone/stem", canvas, 7, self.stem_width, stride=2, relu=True, part=0, **norm
        )
        x: Step = table.max_pool("backbone/pool", stem, self.pool_padding == "symmetric")
        outputs = []
        for stage, blocks in enumerate(self.stage_blocks[:count]):
            for block in range(blocks):
                x = self._add_block(table, x, stage, block)
            outputs.append(x)
        return outputs

    def _add_block(self, table: LayerTable, source: Step, stage: int, block: int) -> Step:
        name = f"backbone/stage{stage + 2}/block{block}"
        conv = partial(table.conv, norm=self.backbone_norm, bias=self.backbone_bias, part=stage + 1)
        stride, width = 2 if stage and not block else 1, self.stem_width << stage
        if self.block == "basic":
            x = conv(f"{name}/conv1", source, 3, width, stride=stride, relu=True)
            x = self._deformed(table, conv(f"{name}/conv2", x, 3, width, role="residual"), stage)
        else:
            inner, width = self.bottleneck_width << stage or width, 4 * width
            first, spatial = (stride, 1) if self.stride_on == "first" else (1, stride)
            groups = self.bottleneck_groups
            x = conv(f"{name}/conv1", source, 1, inner, stride=first, relu=True)
            x = conv(f"{name}/conv2", x, 3, inner, stride=spatial, groups=groups, relu=True)
            x = conv(f"{name}/conv3", self._deformed(table, x, stage), 1, width, role="residual")
        if not block and (stage or self.block == "bottleneck"):
            source = conv(f"{name}/shortcut", source, 1, width, stride=stride)
        return table.sum(name, x, source)

    def _deformed(self, table: LayerTable, conv: Layer, stage: int) -> Layer:
        if stage + 2 not in self.deformable_stages:
            return conv
        return table.deform(conv, self.deformable_groups, self.deformable_modulated)
