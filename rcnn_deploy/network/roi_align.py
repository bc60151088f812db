"""ROIAlign over the whole pyramid as one Gather and a weighted sum."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import PYRAMID_LEVELS, RoiAlignSpec
from rcnn_deploy.network.geometry import as_point
from rcnn_deploy.network.units import tag


class FeatureTable:
    """The pyramid's pixels as rows of one table, ordered by level, image, row and column.

    maps: the pyramid, ending with P5, each [batch, height, width, channels].
    canvas_size: int32 [(height, width)].
    """

    def __init__(self, spec: RoiAlignSpec, maps: list[tf.Tensor], canvas_size: tf.Tensor) -> None:
        self.spec = spec
        self.levels = np.arange(spec.roi_first_level, PYRAMID_LEVELS[-1] + 1, dtype=np.int32)
        maps = maps[-len(self.levels) :]
        self.rows = tf.concat([tf.reshape(m, [-1, m.shape[-1]]) for m in maps], 0)
        self.canvas = as_point(canvas_size)
        self.heights, self.widths = (canvas_size[axis] // (1 << self.levels) for axis in (0, 1))
        self.starts = tf.cumsum(self.heights * self.widths, exclusive=True) * tf.shape(maps[0])[0]

    def align(self, boxes: tf.Tensor, image_ids: tf.Tensor, size: int) -> tf.Tensor:
        """Return [N, size, size, channels], in the order of the boxes.

        boxes: float32 [N, (x1, y1, x2, y2)], canvas pixels. image_ids: int32 [N].
        """
        levels = self._level_indices(boxes)
        heights, widths = tf.gather(self.heights, levels), tf.gather(self.widths, levels)
        # The sizes are spelt out, or onnxruntime merges this with the Split into two corners.
        x1, y1, x2, y2 = tf.split(boxes, [1, 1, 1, 1], 1)
        columns, across = self._samples(x1, x2, self.canvas[0], widths, size)
        rows, down = self._samples(y1, y2, self.canvas[1], heights, size)

        origins = tf.gather(self.starts, levels) + image_ids * heights * widths
        rows = origins[:, None] + rows * widths[:, None]
        # Spread each axis's two neighbours to [N, size × size × (above, below) × (left, right)].
        y, x, below, right = np.indices((size, size, 2, 2)).reshape(4, -1)
        by_row, by_column = below * size + y, right * size + x
        indices = tf.gather(rows, by_row, axis=1) + tf.gather(columns, by_column, axis=1)
        weights = tf.gather(down, by_row, axis=1) * tf.gather(across, by_column, axis=1)

        neighbours = tf.gather(self.rows, tf.reshape(indices, [-1, 4]))
        pooled = tf.matmul(tf.cast(tf.reshape(weights, [-1, 1, 4]), neighbours.dtype), neighbours)
        return tf.reshape(tag(pooled, Tag.BLEND), [-1, size, size, self.rows.shape[-1]])

    def _level_indices(self, boxes: tf.Tensor) -> tf.Tensor:
        """4 + round(log2(√area / 224)), by comparing areas, since a box may have none."""
        near, far = tf.split(boxes, 2, 1)
        sides = (far - near) * (self.canvas / (self.canvas - self.spec.corner_offset))
        least_areas = self.spec.roi_level_size**2 * 4.0 ** (self.levels - 4.5)
        least_areas[0] = -np.inf
        reached = sides[:, :1] * sides[:, 1:] >= least_areas.astype(np.float32)
        return tf.reduce_sum(tf.cast(reached, tf.int32), 1) - 1

    def _samples(
        self, start: tf.Tensor, end: tf.Tensor, canvas: tf.Tensor, cells: tf.Tensor, size: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Along one axis, each sample's two neighbours and their weights: [N, 2 × size].

        Take a box from 8 to 24 on a 64-pixel canvas, a 16-cell map and two samples.
        "centres" samples the middles of its halves, pixels 12 and 20. Cell i is centred on pixel
        4i + 2, so those are map positions 2.5 and 4.5.
        "corners" samples its ends, with the canvas's first and last pixel on the map's:
        8 × 15/63 = 1.90 and 24 × 15/63 = 5.71.
        """
        last = tf.cast(cells, tf.float32)[:, None] - 1
        if self.spec.roi_grid == "corners":
            steps = np.linspace(0, 1, size, dtype=np.float32)
            positions = (start + (end - start) * steps) * (last / (canvas - 1))
        else:
            steps = (np.arange(size, dtype=np.float32) + 0.5) / size
            positions = (start + (end - start) * steps) * ((last + 1) / canvas) - 0.5
        positions = tf.maximum(tf.minimum(positions, last), 0.0)
        before = tf.floor(positions)
        after = tf.minimum(before + 1, last)
        share = positions - before
        return tf.cast(tf.concat([before, after], 1), tf.int32), tf.concat([1 - share, share], 1)
