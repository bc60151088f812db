"""The Swin transformer: its settings and its layers."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from rcnn_deploy.core.spec.fields import setting
from rcnn_deploy.core.spec.layers import LayerTable, Step
from rcnn_deploy.core.spec.resnet import Blocks
from rcnn_deploy.core.spec.stages import BackboneSpec
from rcnn_deploy.core.spec.transformer import (
    AsMap,
    LayerNorm,
    ShiftedWindows,
    add_block,
    add_like,
    add_patches,
)

PATCH = 4
Heads = Annotated[int, Field(ge=1, le=256)]


class SwinSpec(BackboneSpec):
    swin_width: int = setting(96, "structural", ge=1, le=512)
    """The number of channels of each token in the first stage. Each further stage doubles it."""
    swin_blocks: tuple[Blocks, Blocks, Blocks, Blocks] = setting((2, 2, 6, 2), "structural")
    """The number of blocks in each of the four stages."""
    swin_heads: tuple[Heads, Heads, Heads, Heads] = setting((3, 6, 12, 24), "structural")
    """The number of heads of attention in each stage, which share its channels equally."""
    swin_window: int = setting(7, "structural", ge=1, le=32)
    """The side of a window, in tokens. Every second block shifts its windows by half of that."""
    swin_expansion: float = setting(4.0, "structural", ge=1, le=16)
    """How many times wider than a token the first of each block's two dense layers is."""

    def add_layers(self, table: LayerTable, canvas: Step) -> list[Step]:
        x: Step = add_patches(table, "backbone/patches", canvas, PATCH)
        x = table.dense("backbone/embedding", x, self.swin_width, part=0)
        x = add_like(table, LayerNorm, "backbone/embedding_norm", x, part=0)
        maps = []
        for stage in range(4):
            name = f"backbone/stage{stage + 2}"
            x = self._add_stage(table, name, x, stage)
            output = add_like(table, LayerNorm, f"{name}/output_norm", x, part=stage + 1)
            maps.append(add_like(table, AsMap, f"{name}/output", output))
        return maps

    def _add_stage(self, table: LayerTable, name: str, x: Step, stage: int) -> Step:
        width, heads, part = self.swin_width << stage, self.swin_heads[stage], stage + 1
        if width % heads:
            raise ValueError(f"{name} has {heads} heads, which must divide its width, {width}")
        if stage:
            x = add_patches(table, f"{name}/patches", x, 2)
            x = add_like(table, LayerNorm, f"{name}/merge_norm", x, part=part)
            x = table.dense(f"{name}/merge", x, width, bias=False, part=part)
        side, hidden = self.swin_window, round(self.swin_expansion * width)
        for block in range(self.swin_blocks[stage]):
            windows = ShiftedWindows(PATCH << stage, side, shift=block % 2 * (side // 2))
            x = add_block(table, f"{name}/block{block}", x, windows, width // heads, hidden, part)
        return x
