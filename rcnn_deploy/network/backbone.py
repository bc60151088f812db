"""ResNets of basic or bottleneck blocks."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import PYRAMID_LEVELS, BackboneSpec
from rcnn_deploy.network.units import Stage, normed, pad_sides, tag


class Backbone(Stage):
    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__("backbone")
        self.spec = spec
        self._add("stem", 7, 3, spec.stem_width, stride=2, relu=True)
        inputs = spec.stem_width
        widths = []
        for stage, level in enumerate(PYRAMID_LEVELS):
            for block in range(spec.stage_blocks[stage]):
                stride = 2 if stage and not block else 1
                path = f"stage{level}/block{block}"
                inputs = self._add_block(path, inputs, stage, stride)
            widths.append(inputs)
        self.output_widths = tuple(widths)

    def _add(
        self, path: str, size: int, inputs: int, outputs: int, stride: int = 1, relu: bool = False
    ) -> None:
        options = normed(self.spec, self.spec.backbone_norm) | {"bias": self.spec.backbone_bias}
        self.add_unit(path, (size, size, inputs, outputs), stride=stride, relu=relu, **options)

    def _add_block(self, path: str, inputs: int, stage: int, stride: int) -> int:
        width = self.spec.inner_width << stage
        if self.spec.block == "basic":
            outputs = width
            self._add(f"{path}/conv1", 3, inputs, width, stride, relu=True)
            self._add(f"{path}/conv2", 3, width, outputs)
        else:
            outputs = 4 * self.spec.stem_width << stage
            first, spatial = (stride, 1) if self.spec.stride_on == "first" else (1, stride)
            self._add(f"{path}/conv1", 1, inputs, width, first, relu=True)
            group = width // self.spec.bottleneck_groups
            self._add(f"{path}/conv2", 3, group, width, spatial, relu=True)
            self._add(f"{path}/conv3", 1, width, outputs)
        if stride != 1 or inputs != outputs:
            self._add(f"{path}/shortcut", 1, inputs, outputs, stride)
        return outputs

    def call(self, canvases: tf.Tensor, known: Sequence[tf.Tensor] = ()) -> list[tf.Tensor]:
        """canvases: [batch, height, width, 3], normalised. Returns C2 to C5.

        known: the first of those maps, which are then not computed again.
        """
        features = list(known)
        x = features[-1] if features else self._stem(canvases)
        stages = list(zip(PYRAMID_LEVELS, self.spec.stage_blocks, strict=True))
        for level, blocks in stages[len(known) :]:
            for block in range(blocks):
                x = self._block(f"stage{level}/block{block}", x)
            features.append(x)
        return features

    def _stem(self, canvases: tf.Tensor) -> tf.Tensor:
        x = self.units["stem"](canvases)
        if self.spec.pool_padding == "end":
            return tf.nn.max_pool2d(x, 3, 2, "SAME")
        # After a ReLU, padding with zeros can't change a maximum.
        return tag(tf.nn.max_pool2d(pad_sides(x, 1), 3, 2, "VALID"), Tag.POOL)

    def _block(self, path: str, x: tf.Tensor) -> tf.Tensor:
        shortcut = self.units[f"{path}/shortcut"](x) if f"{path}/shortcut" in self.units else x
        for number in (1, 2) if self.spec.block == "basic" else (1, 2, 3):
            x = self.units[f"{path}/conv{number}"](x)
        return tf.nn.relu(tag(x + shortcut, Tag.MERGE))
