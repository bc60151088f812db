"""From the box head's answers on each proposal to the final detections.

A candidate is a proposal with a class, numbered proposal × classes + class.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.network.geometry import apply_deltas, both_corners, clip, take
from rcnn_deploy.network.preprocess import Layout
from rcnn_deploy.network.suppression import suppress

# With class_choice="every", NMS sees this many candidates for each detection allowed.
CANDIDATES_PER_DETECTION = 10


class Answers(NamedTuple):
    """What the box head says of each image's P proposals."""

    proposals: tf.Tensor  # float32 [batch, P, (x1, y1, x2, y2)], canvas pixels
    real: tf.Tensor  # bool [batch, P]; the rest is padding
    probabilities: tf.Tensor  # float32 [batch, P, background + classes]
    deltas: tf.Tensor  # float32 [batch, P, classes, 4]


class Selected(NamedTuple):
    """D detections an image, best first, zero-padded."""

    boxes: tf.Tensor  # float32 [batch, D, (x1, y1, x2, y2)], canvas pixels
    scores: tf.Tensor  # float32 [batch, D]
    class_ids: tf.Tensor  # int32 [batch, D]
    real: tf.Tensor  # bool [batch, D]


def choose_candidates(
    spec: ModelSpec, answers: Answers, layout: Layout, score_threshold: tf.Tensor
) -> tf.Tensor:
    """The candidates that become detections: int32 [batch, D], best first, then -1."""
    candidates, scores = _ranked(spec, answers)
    boxes, class_ids = _decode(spec, candidates, answers, layout)
    # One NMS serves all classes if each has its own patch of the plane. Patches lie on a square
    # grid, not in a row, to keep coordinates small and so exact.
    side = math.isqrt(spec.num_classes - 1) + 1
    patches = np.stack(np.divmod(np.arange(spec.num_classes), side), 1).astype(np.float32)
    apart = boxes + both_corners(tf.gather(patches * (layout.far + 1), class_ids))
    positions, real = suppress(apart, spec.detection_nms, spec.max_detections)
    # A low score can't suppress a higher one, so the threshold may come after NMS.
    real &= take(scores, positions) >= tf.maximum(score_threshold, 0.0)
    return tf.where(real, take(candidates, positions), -1)


def detections_from(
    spec: ModelSpec, chosen: tf.Tensor, answers: Answers, layout: Layout
) -> Selected:
    real, candidates = chosen >= 0, tf.maximum(chosen, 0)
    boxes, class_ids = _decode(spec, candidates, answers, layout)
    scores = tf.reshape(answers.probabilities[..., 1:], [-1, spec.proposals * spec.num_classes])
    keep = tf.cast(real, tf.float32)
    return Selected(boxes * keep[..., None], take(scores, candidates) * keep, class_ids, real)


def _ranked(spec: ModelSpec, answers: Answers) -> tuple[tf.Tensor, tf.Tensor]:
    """Candidates and their scores, best first. Those that may not be detected score -1."""
    if spec.class_choice == "best":
        likeliest = tf.argmax(answers.probabilities, -1, tf.int32)
        scores = tf.reduce_max(answers.probabilities, -1)
        scores = tf.where(answers.real & (likeliest > 0), scores, -1.0)
        scores, order = tf.math.top_k(scores, spec.proposals)
        return order * spec.num_classes + take(tf.maximum(likeliest - 1, 0), order), scores
    total = spec.proposals * spec.num_classes
    scores = tf.where(answers.real[..., None], answers.probabilities[..., 1:], -1.0)
    count = min(total, CANDIDATES_PER_DETECTION * spec.max_detections)
    scores, candidates = tf.math.top_k(tf.reshape(scores, [-1, total]), count)
    return candidates, scores


def _decode(
    spec: ModelSpec, candidates: tf.Tensor, answers: Answers, layout: Layout
) -> tuple[tf.Tensor, tf.Tensor]:
    proposal_ids = candidates // spec.num_classes
    deltas = tf.reshape(answers.deltas, [-1, spec.proposals * spec.num_classes, 4])
    boxes = apply_deltas(
        take(answers.proposals, proposal_ids),
        take(deltas, candidates),
        spec.box_delta_scale,
        spec.max_size_delta,
    )
    boxes = clip(boxes, layout.near, layout.far - spec.corner_offset)
    return boxes, candidates - proposal_ids * spec.num_classes
