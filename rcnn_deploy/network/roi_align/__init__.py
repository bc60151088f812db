"""ROIAlign over the whole pyramid as one Gather and a weighted sum."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.model import GROUP_ENDS, LEAST_GROUPED
from rcnn_deploy.core.spec.stages import RoiAlignSpec
from rcnn_deploy.network.blending import blend
from rcnn_deploy.network.geometry import as_point
from rcnn_deploy.network.roi_align.bins import Span, count_taps, window
from rcnn_deploy.network.units import tag


class FeatureTable:
    """The pyramid's pixels as rows of one table, ordered by level, image, row and column.

    maps: levels in a row from `roi_first_level` on, each [batch, height, width, channels].
    canvas_size: int32 [(height, width)].
    """

    def __init__(self, spec: RoiAlignSpec, maps: list[tf.Tensor], canvas_size: tf.Tensor) -> None:
        self.spec = spec
        self.levels = spec.roi_first_level + np.arange(len(maps), dtype=np.int32)
        self.rows = tf.concat([tf.reshape(m, [-1, m.shape[-1]]) for m in maps], 0)
        self.canvas = as_point(canvas_size)
        self.heights, self.widths = (canvas_size[axis] // (1 << self.levels) for axis in (0, 1))
        self.starts = tf.cumsum(self.heights * self.widths, exclusive=True) * tf.shape(maps[0])[0]

    def align_by_image(self, rois: tf.Tensor, size: int, samples: int) -> tf.Tensor:
        """As `align`, for float32 [batch, R, 4]."""
        boxes, count = tf.reshape(rois, [-1, 4]), rois.shape[1]
        return self.align(boxes, tf.range(tf.shape(boxes)[0]) // count, size, samples, count)

    def align(
        self,
        boxes: tf.Tensor,
        image_ids: tf.Tensor,
        size: int,
        samples: int = 1,
        per_image: int = 0,
    ) -> tf.Tensor:
        """Return [N, size, size, channels], in the order of the boxes.

        boxes: float32 [N, (x1, y1, x2, y2)], canvas pixels. image_ids: int32 [N].
        samples: along a bin's side; 0 is one for each cell that it spans.
        per_image: how many boxes each image has, where that is fixed.
        """
        samples = self.spec.samples(samples)
        levels = self._level_indices(boxes)
        heights, widths = tf.gather(self.heights, levels), tf.gather(self.widths, levels)
        # The sizes are spelt out, or onnxruntime merges this with the Split into two corners.
        x1, y1, x2, y2 = tf.split(boxes, [1, 1, 1, 1], 1)
        origins = tf.gather(self.starts, levels) + image_ids * heights * widths
        if not samples:
            across = self._span(x1, x2, self.canvas[0], widths)
            down = self._span(y1, y2, self.canvas[1], heights)
            return self._in_groups(across, down, origins, size, per_image)

        count = size * samples
        columns, across = self._samples(x1, x2, self.canvas[0], widths, count)
        rows, down = self._samples(y1, y2, self.canvas[1], heights, count)
        if samples > 1:
            down *= 1 / samples**2
        rows = origins[:, None] + rows * widths[:, None]
        # Spread each axis's two neighbours to [N, bins × samples × (above, below) × (left, right)].
        y, x, i, j, below, right = np.indices((size, size, samples, samples, 2, 2)).reshape(6, -1)
        by_row, by_column = below * count + y * samples + i, right * count + x * samples + j
        indices = tf.gather(rows, by_row, axis=1) + tf.gather(columns, by_column, axis=1)
        weights = tf.gather(down, by_row, axis=1) * tf.gather(across, by_column, axis=1)
        return self._blend(indices, weights, 4 * samples**2, size)

    def _blend(
        self, indices: tf.Tensor, weights: tf.Tensor, taps: int | tf.Tensor, size: int
    ) -> tf.Tensor:
        """Each bin is the weighted sum of `taps` rows."""
        pooled = blend(self.rows, indices, weights, taps)
        return tf.reshape(pooled, [-1, size, size, self.rows.shape[-1]])

    def _in_groups(
        self, across: Span, down: Span, origins: tf.Tensor, size: int, per_image: int
    ) -> tf.Tensor:
        """A group shares one count of taps, which is its largest box's.

        Grouping the boxes by that count keeps the small ones cheap.
        """
        if per_image < LEAST_GROUPED:
            return self._varying(across, down, origins, size, Tag.TAPS)
        total = tf.shape(origins)[0]
        order = tf.math.top_k(tf.reshape(count_taps(across, down, size), [-1]), total).indices
        groups = []
        for first, last in pairwise((0, *GROUP_ENDS)):
            start, end = (total // per_image * int(share * per_image) for share in (first, last))
            members = order[start:end]
            x, y = (Span(*(tf.gather(part, members) for part in span)) for span in (across, down))
            role = Tag.LONG_TAPS if last <= GROUP_ENDS[1] else Tag.TAPS
            groups.append(self._varying(x, y, tf.gather(origins, members), size, role))
        places = tf.math.top_k(tf.cast(total - order, tf.float32), total).indices
        return tf.gather(tf.concat(groups, 0), places)

    def _varying(
        self, across: Span, down: Span, origins: tf.Tensor, size: int, role: Tag
    ) -> tf.Tensor:
        most = (self.heights[0] // size + 2) * (self.widths[0] // size + 2)
        needed = tf.cast(tf.reduce_max(count_taps(across, down, size)), tf.int32)
        # A Range written as a TopK, since replay gives every TopK that is tagged so a fixed count.
        falling = tf.cast(most - tf.range(most), tf.float32)
        taps = tf.math.top_k(falling, tf.maximum(tf.minimum(needed, most), 1)).indices
        tag(taps, role)
        (columns, x), (rows, y) = window(across, down, size, tf.cast(taps, tf.float32))
        if self.spec.empty_rois == "zeros":
            x *= tf.cast(tf.minimum(across.length, down.length) > 0, tf.float32)[..., None]
        rows = origins[:, None, None] + rows * tf.cast(across.cells, tf.int32)[..., None]
        indices, weights = rows[:, :, None] + columns[:, None], y[:, :, None] * x[:, None]
        return self._blend(indices, weights, tf.shape(taps)[0], size)

    def _span(self, start: tf.Tensor, end: tf.Tensor, canvas: tf.Tensor, cells: tf.Tensor) -> Span:
        cells = tf.cast(cells, tf.float32)[:, None]
        start, end = start * (cells / canvas), end * (cells / canvas)
        if self.spec.roi_grid == "unaligned":
            return Span(start, tf.maximum(end - start, 1.0), cells)
        return Span(start - 0.5, (end - 0.5) - (start - 0.5), cells)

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
        "unaligned" takes cell i to lie at pixel 4i, so the middles are at 3 and 5.
        """
        last = tf.cast(cells, tf.float32)[:, None] - 1
        steps = (np.arange(size, dtype=np.float32) + 0.5) / size
        on_map = None
        if self.spec.roi_grid == "unaligned":
            span = self._span(start, end, canvas, cells)
            positions = span.start + span.length * steps
            on_map = tf.cast(span.cells >= positions, tf.float32)
        elif self.spec.roi_grid == "corners":
            steps = np.linspace(0, 1, size, dtype=np.float32)
            positions = (start + (end - start) * steps) * (last / (canvas - 1))
        else:
            positions = (start + (end - start) * steps) * ((last + 1) / canvas) - 0.5
        positions = tf.maximum(tf.minimum(positions, last), 0.0)
        before = tf.floor(positions)
        after = tf.minimum(before + 1, last)
        share = positions - before
        weights = [1 - share, share] if on_map is None else [(1 - share) * on_map, share * on_map]
        return tf.cast(tf.concat([before, after], 1), tf.int32), tf.concat(weights, 1)
