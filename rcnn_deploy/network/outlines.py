"""What an object's mask says of its box and of its score.

A mask is drawn cell by cell, so from few photos it learns an object's edges better than the box
head does. A mask with a wide, doubtful rim is also likelier to be wrong than a crisp one.
"""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.heads import OutlineSpec
from rcnn_deploy.network.geometry import both_corners, clip, take
from rcnn_deploy.network.preprocess import Layout
from rcnn_deploy.network.selection import Selected, slot_rows
from rcnn_deploy.network.selectors import Hook
from rcnn_deploy.network.suppression import ones_first
from rcnn_deploy.network.units import tag

# Keeps a division finite where a box or a mask is empty.
_TINY = 1e-6


def with_margin(spec: OutlineSpec, boxes: tf.Tensor) -> tf.Tensor:
    """The boxes that the mask head sees and draws in."""
    if not spec.mask_margin:
        return boxes
    near, far = tf.split(boxes, 2, -1)
    margin = spec.mask_margin * (far - near + spec.corner_offset)
    return tf.concat([near - margin, far + margin], -1)


def follow_masks(
    spec: OutlineSpec,
    found: Selected,
    masks: tf.Tensor,
    layout: Layout,
    threshold: tf.Tensor,
    hook: Hook,
) -> tuple[Selected, tf.Tensor]:
    """Move the boxes and lower the scores, and then rank the objects and drop the weak ones again.

    masks: float32 [N, S, S], probabilities over the boxes with their margin. They are those of the
    batch's objects in order, and then padding. So are the returned ones, which span the new boxes.
    """
    count, most = tf.shape(masks)[0], spec.max_detections
    # A replayed graph has a fixed number of masks, which a crowded batch exceeds.
    needed = slot_rows(found.real)
    slots = tf.maximum(tf.minimum(needed, count) - 1, 0)
    keep = tf.cast(found.real, tf.float32)

    boxes, frames = _fitted(spec, found.boxes, tf.gather(extents(masks), slots), layout)
    boxes = hook("outlines/boxes", boxes * keep[..., None])
    overlaps = tf.gather(expected_overlaps(masks), slots)
    scores = hook("outlines/scores", lowered(found.scores, overlaps, spec.mask_score_power))

    # Where some objects found no room, none is dropped, so that the count still shows it.
    is_full = tf.maximum(keep[:, -1:], tf.cast(tf.reduce_max(needed) > count, tf.float32))
    ranks = tf.where(found.real & (scores >= threshold * (1 - is_full)), scores, -1.0)
    ranks, order = tf.math.top_k(ranks, most)
    chosen = hook("outlines/choices", tf.where(ranks >= 0, tag(order, Tag.RANKING), -1))

    real, order = chosen >= 0, tf.maximum(chosen, 0)
    keep = tf.cast(real, tf.float32)
    boxes, frames, scores, class_ids, slots = (
        take(values, order) for values in (boxes, frames, scores, found.class_ids, slots)
    )
    kept = Selected(
        boxes * keep[..., None], scores * keep, class_ids * tf.cast(real, "int32"), real
    )
    # The objects that are left come first, in order, and others fill the remaining slots.
    places = ones_first(tf.reshape(tf.cast(real, tf.int32), [-1]), count)
    frames = tf.gather(tf.reshape(frames, [-1, 4]), places)
    masks = tf.gather(masks, tf.gather(tf.reshape(slots, [-1]), places))
    return kept, hook("outlines/masks", reframed(masks, frames))


def _fitted(
    spec: OutlineSpec, boxes: tf.Tensor, mask_extents: tf.Tensor, layout: Layout
) -> tuple[tf.Tensor, tf.Tensor]:
    """The new boxes, in canvas pixels and as shares of their masks' grids. All are [..., 4].

    The shares come first, since a small box's own pixels would round them coarsely.
    """
    near, far = tf.split(with_margin(spec, boxes), 2, -1)
    sides = tf.maximum(far - near + spec.corner_offset, _TINY)
    rim = spec.mask_margin / (1 + 2 * spec.mask_margin)
    old = np.array([rim, rim, 1 - rim, 1 - rim], np.float32)
    frames = mask_extents * spec.mask_box_share + old * (1 - spec.mask_box_share)
    frames = clip(frames, (layout.near - near) / sides, (layout.far - near) / sides)
    offset = np.array([0, 0, 1, 1], np.float32) * spec.corner_offset
    boxes = both_corners(near) + frames * both_corners(sides) - offset
    return clip(boxes, layout.near, layout.far - spec.corner_offset), frames


def extents(masks: tf.Tensor) -> tf.Tensor:
    """float32 [N, (x1, y1, x2, y2)]: the box around each mask, as shares of the grid's side.

    It moves smoothly with the probabilities, so it is finer than a cell and no rounding tips it.
    """
    size = masks.shape[1]
    profiles = tf.stack([tf.reduce_max(masks, 1), tf.reduce_max(masks, 2)], 1)
    profiles = (profiles + _TINY) / (tf.reduce_max(profiles, 2, keepdims=True) + _TINY)
    # For each column or row, the highest probability up to it, and the highest from it on.
    up_to = np.tri(size, dtype=np.float32)
    begun, unfinished = (tf.reduce_max(profiles[:, :, None] * x, 3) for x in (up_to, up_to.T))
    return tf.concat([1 - tf.reduce_mean(begun, 2), tf.reduce_mean(unfinished, 2)], 1)


def expected_overlaps(masks: tf.Tensor) -> tf.Tensor:
    """float32 [N]: about each mask's IoU with its object, if its probabilities are right.

    A cell counts as drawn by degrees, between 0.4 and 0.6, so that no rounding tips the score.
    """
    flat = tf.reshape(masks, [-1, masks.shape[1] * masks.shape[2]])
    drawn = tf.maximum(tf.minimum(5 * flat - 2, 1.0), 0.0)
    shared = tf.reduce_sum(drawn * flat, 1)
    return (shared + _TINY) / (tf.reduce_sum(drawn + flat, 1) - shared + _TINY)


def lowered(scores: tf.Tensor, overlaps: tf.Tensor, power: int) -> tf.Tensor:
    """The odds against an object are those against its class plus those against its mask.

    A plain product ranks as well, but it sinks the doubtful objects under every threshold.
    """
    quality = math.prod([overlaps] * power, start=tf.constant(1.0))
    return scores * quality / tf.maximum(quality + scores * (1 - quality), _TINY)


def reframed(masks: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
    """Stretch a part of each mask [N, S, S] over its whole grid. frames: [N, 4], as `extents`."""
    size = masks.shape[1]
    cells = np.arange(size, dtype=np.float32)
    near, far = tf.split(frames[..., None], 2, 1)
    positions = near * size + (far - near) * (cells + 0.5) - 0.5
    offsets = tf.maximum(tf.minimum(positions, size - 1.0), 0.0)[..., None] - cells
    weights = tf.nn.relu(tf.minimum(1 - offsets, 1 + offsets))
    return tf.matmul(weights[:, 1] @ masks, weights[:, 0], transpose_b=True)
