"""The feature pyramid."""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import PYRAMID_LEVELS
from rcnn_deploy.network.units import Stage, tag


class Pyramid(Stage):
    def call(self, features: list[tf.Tensor]) -> list[tf.Tensor]:
        """features: the backbone's four maps. Returns one for each level in use, finest first."""
        maps: list[tf.Tensor] = []
        above = None
        for level in reversed(self.spec.used_levels):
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
