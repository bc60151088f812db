"""From the RPN's scores and deltas to a fixed number of proposals."""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import ProposalSpec
from rcnn_deploy.network.anchors import anchors_at
from rcnn_deploy.network.geometry import apply_deltas, as_point, clip, take
from rcnn_deploy.network.suppression import suppress
from rcnn_deploy.network.units import tag


def choose_anchors(
    spec: ProposalSpec, objectness: tf.Tensor, deltas: tf.Tensor, canvas_size: tf.Tensor
) -> tf.Tensor:
    """The anchors that become proposals: int32 [batch, spec.proposals], best first, then -1."""
    count = tf.minimum(spec.pre_nms_proposals, tf.shape(objectness)[1])
    best = tag(tf.math.top_k(objectness, count).indices, Tag.RANKING)
    boxes = _decode(spec, best, deltas, canvas_size)
    positions, real = suppress(boxes, spec.proposal_nms, spec.proposals)
    return tf.where(real, take(best, positions), -1)


def proposals_from(
    spec: ProposalSpec, chosen: tf.Tensor, deltas: tf.Tensor, canvas_size: tf.Tensor
) -> tf.Tensor:
    """float32 [batch, spec.proposals, (x1, y1, x2, y2)], canvas pixels, zero-padded."""
    boxes = _decode(spec, tf.maximum(chosen, 0), deltas, canvas_size)
    return boxes * tf.cast(chosen >= 0, tf.float32)[..., None]


def _decode(
    spec: ProposalSpec, indices: tf.Tensor, deltas: tf.Tensor, canvas_size: tf.Tensor
) -> tf.Tensor:
    anchors = anchors_at(spec, indices, canvas_size)
    boxes = apply_deltas(anchors, take(deltas, indices), spec.rpn_delta_scale, spec.max_size_delta)
    return clip(boxes, tf.zeros(2), as_point(canvas_size) - spec.corner_offset)
