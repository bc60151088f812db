"""DINOv2's vision transformer beside the first stages of a ResNet: settings and layers."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from rcnn_deploy.core.spec.fields import setting
from rcnn_deploy.core.spec.layers import LayerTable, Step
from rcnn_deploy.core.spec.resnet import ResNetSpec
from rcnn_deploy.core.spec.stages import Width
from rcnn_deploy.core.spec.transformer import (
    AsMap,
    EvenWindows,
    IntoWindows,
    LayerNorm,
    OutOfWindows,
    Positions,
    add_block,
    add_like,
    add_patches,
)

PATCH = 16
VIT = "backbone/vit"


class Dinov2Spec(ResNetSpec):
    resnet_stages: Literal[2, 3, 4] = setting(2, "structural")
    """How many of the ResNet's four stages run beside the transformer."""
    vit_width: Width = setting(384, "structural")
    """The number of channels of each of the transformer's tokens."""
    vit_head_width: Width = setting(64, "structural")
    """The number of channels of each head of attention."""
    vit_outputs: tuple[Annotated[int, Field(ge=1, le=64)], ...] = setting(
        (6, 9, 12), "structural", min_length=1, max_length=8
    )
    """The blocks whose results are used, counted from 1. The transformer ends with the highest."""
    vit_grid: int = setting(37, "structural", ge=1, le=128)
    """The side of the square of learnt positions, which is stretched over each window."""
    vit_window: int = setting(32, "trained", ge=1, le=64)
    """The canvas is cut into equal windows of at most this many patches a side, and the
    transformer sees each as a picture of its own. A patch is 16 pixels a side."""
    adapter_width: int = setting(256, "structural", ge=2, le=4096)
    """The width of the layers that join the transformer's results to the ResNet's."""
    adapter_blocks: int = setting(1, "structural", ge=0, le=8)
    """The number of residual blocks among those layers."""

    def add_layers(self, table: LayerTable, canvas: Step) -> list[Step]:
        maps = self._add_stages(table, canvas, self.resnet_stages)
        x: Step = table.join("backbone/joined", *maps[2:3], *self._add_transformer(table, canvas))
        width = self.adapter_width
        x = table.conv("backbone/adapter/mix", x, 1, width, relu=True)
        for block in range(self.adapter_blocks):
            name = f"backbone/adapter/block{block}"
            branch = table.conv(f"{name}/conv1", x, 3, width // 2, relu=True)
            x = table.sum(name, table.conv(f"{name}/conv2", branch, 3, width, role="residual"), x)
        if len(maps) == 4:
            return [*maps[:2], x, maps[3]]
        return [*maps[:2], x, table.conv("backbone/adapter/down", x, 3, width, stride=2, relu=True)]

    def _add_transformer(self, table: LayerTable, canvas: Step) -> list[Step]:
        """Returns a map for each of `vit_outputs`."""
        windows, blocks = EvenWindows(PATCH, self.vit_window), max(self.vit_outputs)
        x: Step = add_patches(table, f"{VIT}/patches", canvas, PATCH)
        x = table.dense(f"{VIT}/embedding", x, self.vit_width, part=0)
        x = add_like(table, IntoWindows, f"{VIT}/into_windows", x, windows)
        x = add_like(table, Positions, f"{VIT}/positions", x, windows, self.vit_grid, part=0)
        maps = []
        for block in range(blocks):
            name, part = f"{VIT}/block{block}", 1 + 4 * block // blocks
            x = add_block(table, name, x, windows, self.vit_head_width, 4 * self.vit_width, part)
            if block + 1 in self.vit_outputs:
                output = add_like(table, OutOfWindows, f"{name}/cells", x, windows)
                output = add_like(table, LayerNorm, f"{name}/output_norm", output, part=part)
                maps.append(add_like(table, AsMap, f"{name}/output", output))
        return maps
