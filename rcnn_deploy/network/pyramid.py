"""The feature pyramid."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import PYRAMID_LEVELS, PyramidSpec
from rcnn_deploy.network.units import Stage, normed, tag


class Pyramid(Stage):
    def __init__(self, spec: PyramidSpec, input_widths: Sequence[int], levels: range) -> None:
        super().__init__("pyramid")
        self.spec, self.levels = spec, levels
        width, norm = spec.pyramid_width, normed(spec, spec.pyramid_norm)
        for level, inputs in zip(PYRAMID_LEVELS, input_widths, strict=True):
            self.add_unit(f"lateral{level}", (1, 1, inputs, width), **norm)
            self.add_unit(f"output{level}", (3, 3, width, width), role=Tag.LEVEL, **norm)

    def call(self, features: list[tf.Tensor]) -> list[tf.Tensor]:
        """features: C2 to C5. Returns one map for each of `levels`, finest first."""
        maps: list[tf.Tensor] = []
        above = None
        for level in reversed(self.levels):
            merged = self.units[f"lateral{level}"](features[level - PYRAMID_LEVELS[0]])
            if above is not None:
                # Not UpSampling2D, which converts to a slow Tile where this gives a Resize.
                size = 2 * tf.shape(above)[1:3]
                above = tag(tf.raw_ops.ResizeNearestNeighbor(images=above, size=size), Tag.UPSAMPLE)
                merged = tag(merged + above, Tag.MERGE)
                if self.spec.pyramid_merge == "mean":
                    merged *= 0.5
            maps.insert(0, self.units[f"output{level}"](merged))
            above = merged
        return maps
