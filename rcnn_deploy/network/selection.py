"""From the box head's outputs for each proposal to the final detections.

A candidate is a proposal with a class, numbered proposal × classes + class.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.heads import SelectionSpec
from rcnn_deploy.network.geometry import apply_deltas, clip, shorter_sides, take
from rcnn_deploy.network.preprocess import Layout
from rcnn_deploy.network.suppression import apart, ones_first, suppress, wanted_first
from rcnn_deploy.network.units import tag

# With class_choice="every", NMS sees this many candidates for each detection allowed.
CANDIDATES_PER_DETECTION = 10


class BoxHeadOutputs(NamedTuple):
    """What a box head says of each image's P proposals."""

    proposals: tf.Tensor  # float32 [batch, P, (x1, y1, x2, y2)], canvas pixels
    real: tf.Tensor  # bool [batch, spec.proposals]; the RPN's other proposals are padding
    logits: tf.Tensor  # float32 [batch, P, background + classes + hidden classes]
    # Their softmax, [batch, P, background + classes]. Hidden classes count as the background.
    # A cascade's last head has the scores of all its heads together.
    probabilities: tf.Tensor
    deltas: tf.Tensor  # float32 [batch, P, classes, 4]; an earlier head may add hidden classes

    @property
    def candidates(self) -> int:
        return self.deltas.shape[1] * self.deltas.shape[2]


class Selected(NamedTuple):
    """D detections an image, best first, zero-padded."""

    boxes: tf.Tensor  # float32 [batch, D, (x1, y1, x2, y2)], canvas pixels
    scores: tf.Tensor  # float32 [batch, D]
    class_ids: tf.Tensor  # int32 [batch, D]
    real: tf.Tensor  # bool [batch, D]


def choose_candidates(
    spec: SelectionSpec, head: BoxHeadOutputs, layout: Layout, score_threshold: tf.Tensor
) -> tf.Tensor:
    """The candidates that become detections: int32 [batch, D], best first, then -1."""
    candidates, scores = _ranked(spec, head, score_threshold)
    boxes, class_ids = _decode(spec, candidates, head, layout)
    if spec.min_box_side:  # Thin boxes go last, where they can't suppress a kept one.
        scores = tf.where(shorter_sides(boxes) >= spec.min_box_side, scores, -1.0)
        order = wanted_first(scores >= 0)
        candidates, scores, boxes, class_ids = (
            take(values, order) for values in (candidates, scores, boxes, class_ids)
        )
    rivals = apart(boxes, class_ids, spec.num_classes, layout.far)
    positions, real = suppress(rivals, spec.detection_nms, spec.max_detections)
    # A low score can't suppress a higher one, so the threshold may come after NMS.
    real &= take(scores, positions) >= tf.maximum(score_threshold, 0.0)
    if spec.drop_empty_boxes:
        real &= shorter_sides(take(boxes, positions)) > 0
    chosen = tf.where(real, take(candidates, positions), -1)
    return take(chosen, wanted_first(real)) if spec.drop_empty_boxes else chosen


def detections_from(
    spec: SelectionSpec, chosen: tf.Tensor, head: BoxHeadOutputs, layout: Layout
) -> Selected:
    real, candidates = chosen >= 0, tf.maximum(chosen, 0)
    boxes, class_ids = _decode(spec, candidates, head, layout)
    scores = tf.reshape(head.probabilities[..., 1:], [-1, head.candidates])
    keep = tf.cast(real, tf.float32)
    return Selected(boxes * keep[..., None], take(scores, candidates) * keep, class_ids, real)


def real_slots(real: tf.Tensor) -> tf.Tensor:
    """Where the ones are in int32 [N]. Never none, because runtimes stumble on empty tensors."""
    return tag(ones_first(real, tf.maximum(tf.reduce_sum(real), 1)), Tag.MASK_SLOTS)


def slot_rows(real: tf.Tensor) -> tf.Tensor:
    """int32 [batch, D]: for each of the batch's objects its number from 1, and 0 for padding."""
    ones = tf.reshape(tf.cast(real, tf.int32), [-1])
    return tf.reshape(tf.cumsum(ones) * ones, [-1, real.shape[1]])


def _ranked(
    spec: SelectionSpec, head: BoxHeadOutputs, threshold: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Candidates and their scores, best first. Those that may not be detected score -1."""
    if spec.class_choice == "best":
        likeliest = tf.argmax(head.probabilities, -1, tf.int32)
        scores = tf.reduce_max(head.probabilities, -1)
        scores = tf.where(head.real & (likeliest > 0), scores, -1.0)
        scores, order = tf.math.top_k(scores, head.deltas.shape[1])
        tag(order, Tag.RANKING)
        return order * spec.num_classes + take(tf.maximum(likeliest - 1, 0), order), scores
    scores = tf.where(head.real[..., None], head.probabilities[..., 1:], -1.0)
    scores = tf.reshape(scores, [-1, head.candidates])
    count = min(head.candidates, CANDIDATES_PER_DETECTION * spec.max_detections)
    if spec.all_candidates and count < head.candidates:
        passing = tf.reduce_sum(tf.cast(scores >= threshold, tf.float32), 1)
        count = tf.cast(tf.maximum(tf.reduce_max(passing), 1.0), tf.int32)
        scores, candidates = tf.math.top_k(scores, count)
        return tag(candidates, Tag.CANDIDATES), scores
    scores, candidates = tf.math.top_k(scores, count)
    return tag(candidates, Tag.RANKING), scores


def _decode(
    spec: SelectionSpec, candidates: tf.Tensor, head: BoxHeadOutputs, layout: Layout
) -> tuple[tf.Tensor, tf.Tensor]:
    proposal_ids = candidates // spec.num_classes
    deltas = tf.reshape(head.deltas, [-1, head.candidates, 4])
    proposals, deltas = take(head.proposals, proposal_ids), take(deltas, candidates)
    boxes = apply_deltas(spec, proposals, deltas, spec.delta_scales[-1])
    boxes = clip(boxes, layout.near, layout.far - spec.corner_offset)
    return boxes, candidates - proposal_ids * spec.num_classes
