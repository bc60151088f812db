"""From the RPN's scores and deltas to a fixed number of proposals."""

from __future__ import annotations

import math
from typing import NamedTuple

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import ProposalSpec
from rcnn_deploy.network.anchors import anchors_at, grid_sizes
from rcnn_deploy.network.geometry import apply_deltas, as_point, clip, shorter_sides, take
from rcnn_deploy.network.preprocess import Layout
from rcnn_deploy.network.suppression import apart, suppress, wanted_first
from rcnn_deploy.network.units import tag

# Logits are told apart from minus this to plus this. Their sigmoids would all be 1 from 17 up.
_LARGEST_LOGIT = 64


class Proposer(NamedTuple):
    spec: ProposalSpec
    deltas: tf.Tensor  # float32 [batch, anchors, 4]
    canvas_size: tf.Tensor  # int32 [(height, width)]
    layout: Layout | None  # Training has none, and clips to the canvas.

    def choose(self, scores: tf.Tensor) -> tf.Tensor:
        """The anchors that become proposals: int32 [batch, spec.proposals], best first, then -1."""
        return self._survivors(self._best(scores), None)

    def choose_by_level(self, given: tf.Tensor, canvases: tf.Tensor) -> tf.Tensor:
        """As `choose`, but levels compete only after NMS. given: scores, or else their logits."""
        spec, scores = self.spec, given
        if spec.ranks_logits:
            scores = tf.maximum(tf.minimum(given * (0.5 / _LARGEST_LOGIT) + 0.5, 1.0), 0.0)
        # Measured on the canvas itself, so that a graph for one canvas has static shapes.
        rows, columns = grid_sizes(spec, tf.shape(canvases)[1:3])
        start, best, levels = 0, [], []
        for level, count in enumerate(tf.unstack(rows * columns * spec.anchors_per_cell)):
            own = self._best(scores[:, start : start + count])
            best.append(own + start)
            levels.append(own * 0 + level)
            start += count
        best, levels = tf.concat(best, 1), tf.concat(levels, 1)
        order = tag(tf.math.top_k(take(scores, best), tf.shape(best)[1]).indices, Tag.RANKING)
        chosen = self._survivors(take(best, order), take(levels, order))
        if (least := spec.min_proposal_score) and self.layout is not None:
            # A low score can't suppress a higher one, so the threshold may come after NMS.
            least = math.log(least / (1 - least)) if spec.ranks_logits else least
            chosen = tf.where(take(given, tf.maximum(chosen, 0)) >= least, chosen, -1)
        return chosen

    def boxes(self, chosen: tf.Tensor) -> tf.Tensor:
        """float32 [batch, spec.proposals, (x1, y1, x2, y2)], canvas pixels, zero-padded."""
        return self._decode(tf.maximum(chosen, 0)) * tf.cast(chosen >= 0, tf.float32)[..., None]

    def clipped(self, boxes: tf.Tensor, to_image: bool) -> tf.Tensor:
        """Boxes held on the image where its place is known, or on the canvas."""
        offset = self.spec.corner_offset
        if to_image and self.layout is not None:
            return clip(boxes, self.layout.near, self.layout.far - offset)
        return clip(boxes, tf.zeros(2), as_point(self.canvas_size) - offset)

    def _best(self, scores: tf.Tensor) -> tf.Tensor:
        count = tf.minimum(self.spec.pre_nms_proposals, tf.shape(scores)[1])
        return tag(tf.math.top_k(scores, count).indices, Tag.RANKING)

    def _survivors(self, best: tf.Tensor, levels: tf.Tensor | None) -> tf.Tensor:
        spec = self.spec
        boxes = rivals = self._decode(best)
        if levels is not None:
            rivals = apart(boxes, levels, len(spec.rpn_levels), as_point(self.canvas_size))
        if spec.min_proposal_side:  # Thin boxes go last, where they can't suppress a kept one.
            wide = shorter_sides(boxes) >= spec.min_proposal_side
            order = wanted_first(wide)
            best, rivals = take(tf.where(wide, best, -1), order), take(rivals, order)
        positions, real = suppress(rivals, spec.proposal_nms, spec.proposals)
        return tf.where(real, take(best, positions), -1)

    def _decode(self, indices: tf.Tensor) -> tf.Tensor:
        spec, deltas = self.spec, take(self.deltas, indices)
        anchors = anchors_at(spec, indices, self.canvas_size)
        boxes = apply_deltas(spec, anchors, deltas, spec.rpn_delta_scale)
        return self.clipped(boxes, to_image=spec.proposal_clip == "image")
