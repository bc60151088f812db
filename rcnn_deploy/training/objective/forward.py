"""The network's forward pass on sampled ROIs, and its five losses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.spec.heads import CascadeSpec
from rcnn_deploy.network.anchors import anchors_at
from rcnn_deploy.network.geometry import deltas_between, take
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.network.outlines import with_margin
from rcnn_deploy.network.preprocess import normalise
from rcnn_deploy.network.selection import BoxHeadOutputs
from rcnn_deploy.training.batching.batches import Batch
from rcnn_deploy.training.objective import losses
from rcnn_deploy.training.objective.roi_targets import Rois, mask_targets, sample_rois
from rcnn_deploy.training.objective.sampled_anchors import predictions_at
from rcnn_deploy.training.settings import TrainSettings


class _MaskRois(NamedTuple):
    boxes: tf.Tensor  # float32 [N, 4]
    labels: tf.Tensor  # int32 [N], as in `Rois`
    owners: tf.Tensor  # int32 [N, (image, object)]


class _Sampling:
    """A `RoiSelector` that draws ROIs around the batch's objects, and keeps their labels."""

    layout = None
    varying_samples = 2  # A step's memory must not depend on its thinnest box.
    masks_by_stage = True

    def __init__(self, spec: CascadeSpec, settings: TrainSettings, batch: Batch) -> None:
        self.spec, self.settings, self.batch = spec, settings, batch
        self.rois: list[Rois] = []  # For each box head.
        self.masks: list[_MaskRois] = []  # For each mask head.

    def anchor_scores(self, logits: tf.Tensor) -> tf.Tensor:
        return logits

    def box_rois(self, proposals: tf.Tensor) -> tf.Tensor:
        batch, count = self.batch, self.settings.roi_samples
        # A diverging RPN proposes NaN, at which ROIAlign would fail before the loss could show it.
        boxes = tf.stop_gradient(tf.where(tf.math.is_finite(proposals), proposals, 0.0))
        boxes = tf.concat([boxes, batch.near_boxes], 1)
        iou = self.spec.positive_ious[len(self.rois)]
        rois = sample_rois(
            boxes, batch.boxes, batch.class_ids, batch.crowds, count, batch.seed, iou
        )
        self.rois.append(rois)
        return rois.boxes

    def mask_rois(self, head: BoxHeadOutputs) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        rois = self.rois[min(len(self.masks), len(self.rois) - 1)]
        # Each image's first ROI comes along even if it is no object, so the head always has input.
        leading = rois.labels[:, : self.settings.mask_samples]
        slots = tf.cast(tf.where((leading > 0) | (tf.range(tf.shape(leading)[1]) == 0)), tf.int32)
        boxes, labels, objects, _ = (tf.gather_nd(x, slots) for x in rois)
        self.masks.append(_MaskRois(boxes, labels, tf.stack([slots[:, 0], objects], 1)))
        return boxes, slots[:, 0], tf.maximum(labels - 1, 0)


def compute_losses(
    network: MaskRCNN,
    settings: TrainSettings,
    batch: Batch,
    dtype: tf.DType = tf.float32,
    features: Mapping[str, tf.Tensor] | None = None,
) -> tf.Tensor:
    """float32 [5], in the order of `LOSS_NAMES`. The layers compute in `dtype`.

    Several heads of a kind share one loss, their mean, so together they pull on the pyramid as
    hard as one head would.
    """
    spec, sampled = network.spec, _Sampling(network.spec, settings, batch)
    canvas = tf.shape(batch.canvases)[1:3]
    canvases = tf.cast(normalise(spec, batch.canvases), dtype)
    features = {name: tf.cast(each, dtype) for name, each in (features or {}).items()}
    outputs = network.forward(canvases, canvas, sampled, features=features)

    ids, labels = batch.anchor_ids, batch.anchor_labels
    objects = take(batch.boxes, batch.anchor_objects)
    wanted = deltas_between(anchors_at(spec, ids, canvas), objects, spec.rpn_delta_scale)
    logits, deltas = predictions_at(network.rpn, outputs, ids)
    rpn_class = losses.objectness_loss(logits, labels)
    rpn_box = losses.box_loss(deltas, wanted, labels)

    classes = box = 0.0
    for rois, head, scale in zip(sampled.rois, outputs.box_heads, spec.delta_scales, strict=True):
        wanted = deltas_between(rois.boxes, take(batch.boxes, rois.objects), scale)
        grades = losses.grades(rois.overlaps) if settings.graded_scores else 1.0
        classes += losses.class_loss(head.logits, rois.labels, grades)
        deltas = tf.reshape(head.deltas, [-1, spec.num_classes, 4])
        own = losses.own_class_deltas(deltas, tf.reshape(rois.labels, [-1]))
        box += losses.box_loss(tf.reshape(own, tf.shape(wanted)), wanted, rois.labels)

    mask = 0.0
    for logits, (boxes, labels, owners) in zip(outputs.mask_logits, sampled.masks, strict=False):
        masks, extents = tf.gather_nd(batch.masks, owners), tf.gather_nd(batch.mask_extents, owners)
        offset = np.array([0, 0, 1, 1], np.float32) * spec.corner_offset
        whole_boxes = with_margin(spec, boxes) + offset
        targets = mask_targets(masks, extents, whole_boxes, spec.mask_size)
        mask += losses.mask_loss(logits, targets, labels)
    heads = [1, 1, spec.box_heads, spec.box_heads, spec.mask_heads]
    return tf.stack([rpn_class, rpn_box, classes, box, mask]) / heads
