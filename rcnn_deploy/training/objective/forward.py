"""The training pass: the network's stages on a batch, ending in the five losses."""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.network.anchors import anchors_at
from rcnn_deploy.network.geometry import deltas_between, take
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.network.proposals import choose_anchors, proposals_from
from rcnn_deploy.network.roi_align import FeatureTable
from rcnn_deploy.training.batching.batches import Batch
from rcnn_deploy.training.objective import losses
from rcnn_deploy.training.objective.roi_targets import Rois, mask_targets, sample_rois
from rcnn_deploy.training.settings import TrainSettings


def compute_losses(
    network: MaskRCNN, settings: TrainSettings, batch: Batch, dtype: tf.DType = tf.float32
) -> tf.Tensor:
    """float32 [5], in the order of `LOSS_NAMES`. The layers compute in `dtype`."""
    spec = network.spec
    canvas = tf.shape(batch.canvases)[1:3]
    pixels = (tf.cast(batch.canvases, tf.float32) - spec.pixel_mean) / spec.pixel_std
    maps = network.pyramid(network.backbone(tf.cast(pixels, dtype)))

    logits, deltas = network.rpn(maps)
    anchors = anchors_at(spec, batch.anchor_ids, canvas)
    wanted = deltas_between(anchors, take(batch.boxes, batch.anchor_objects), spec.rpn_delta_scale)
    rpn_class = losses.objectness_loss(take(logits, batch.anchor_ids), batch.anchor_labels)
    rpn_box = losses.box_loss(take(deltas, batch.anchor_ids), wanted, batch.anchor_labels)

    logits, deltas = tf.stop_gradient(logits), tf.stop_gradient(deltas)
    proposals = proposals_from(spec, choose_anchors(spec, logits, deltas, canvas), deltas, canvas)
    # A diverging RPN proposes NaN, at which ROIAlign would fail before the loss could show it.
    proposals = tf.where(tf.math.is_finite(proposals), proposals, 0.0)
    count = settings.roi_samples
    rois = sample_rois(proposals, batch.boxes, batch.class_ids, batch.crowds, count, batch.seed)

    table = FeatureTable(spec, maps, canvas)
    boxes, labels = tf.reshape(rois.boxes, [-1, 4]), tf.reshape(rois.labels, [-1])
    pooled = table.align(boxes, tf.range(tf.size(labels)) // count, spec.box_pool)
    logits, deltas = network.box_head(pooled)
    objects = tf.reshape(take(batch.boxes, rois.objects), [-1, 4])
    wanted = deltas_between(boxes, objects, spec.box_delta_scale)
    box = losses.box_loss(losses.own_class_deltas(deltas, labels), wanted, labels)

    mask = _mask_loss(network, table, batch, rois, settings.mask_samples) if spec.masks else 0.0
    return tf.stack([rpn_class, rpn_box, losses.class_loss(logits, labels), box, mask])


def _mask_loss(
    network: MaskRCNN, table: FeatureTable, batch: Batch, rois: Rois, limit: int
) -> tf.Tensor:
    spec = network.spec
    # Each image's first ROI comes along even if it is no object, so the head always has input.
    leading = rois.labels[:, :limit]
    slots = tf.cast(tf.where((leading > 0) | (tf.range(tf.shape(leading)[1]) == 0)), tf.int32)
    boxes, labels, objects = (tf.gather_nd(field, slots) for field in rois)
    pooled = table.align(boxes, slots[:, 0], spec.mask_pool)
    logits = network.mask_head(pooled, tf.maximum(labels - 1, 0))

    owners = tf.stack([slots[:, 0], objects], 1)
    masks, extents = tf.gather_nd(batch.masks, owners), tf.gather_nd(batch.mask_extents, owners)
    whole_boxes = boxes + [0, 0, spec.corner_offset, spec.corner_offset]  # noqa: RUF005
    return losses.mask_loss(
        logits, mask_targets(masks, extents, whole_boxes, spec.mask_size), labels
    )
