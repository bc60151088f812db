"""The feature pyramid."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from rcnn_deploy.core.spec import PYRAMID_LEVELS, ModelSpec
from rcnn_deploy.network.units import Stage


def used_levels(spec: ModelSpec) -> range:
    """The levels that the RPN or ROIAlign reads. The others are never computed."""
    return range(min(spec.rpn_levels[0], spec.roi_first_level), PYRAMID_LEVELS[-1] + 1)


class Pyramid(Stage):
    def __init__(self, spec: ModelSpec, input_widths: Sequence[int]) -> None:
        super().__init__("pyramid")
        self.spec = spec
        width = spec.pyramid_width
        for level, inputs in zip(PYRAMID_LEVELS, input_widths, strict=True):
            self.add_unit(f"lateral{level}", (1, 1, inputs, width))
            self.add_unit(f"output{level}", (3, 3, width, width))

    def call(self, features: list[tf.Tensor]) -> list[tf.Tensor]:
        """features: C2 to C5. Returns one map for each of `used_levels`, finest first."""
        maps: list[tf.Tensor] = []
        above = None
        for level in reversed(used_levels(self.spec)):
            merged = self.units[f"lateral{level}"](features[level - PYRAMID_LEVELS[0]])
            if above is not None:
                # Not UpSampling2D, which converts to a slow Tile where this gives a Resize.
                merged += tf.raw_ops.ResizeNearestNeighbor(
                    images=above, size=2 * tf.shape(above)[1:3]
                )
            maps.insert(0, self.units[f"output{level}"](merged))
            above = merged
        return maps
