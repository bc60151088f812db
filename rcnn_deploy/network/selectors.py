"""The choice of boxes for the heads, which is all that differs between predicting and training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import tensorflow as tf

from rcnn_deploy.core.spec.heads import SelectionSpec
from rcnn_deploy.network.layers.rpn import objectness
from rcnn_deploy.network.preprocess import Layout
from rcnn_deploy.network.selection import (
    BoxHeadOutputs,
    choose_candidates,
    detections_from,
    real_slots,
)

# Sees each stage's results by name, and returns what the later stages are to use. Export names
# the graph's tensors through it; `verify` compares them and swaps in the file's.
Hook = Callable[[str, tf.Tensor], tf.Tensor]


class RoiSelector(Protocol):
    """The choices in which predicting and training differ. Each forward pass needs a new one."""

    @property
    def layout(self) -> Layout | None:
        """Where the image lies on the canvas, if all of the batch's lie alike."""

    # The samples along a bin's side where the spec lets them vary; 0 does so.
    varying_samples: int
    # Whether `mask_rois` is asked again for each mask head. If not, they share the first answer.
    masks_by_stage: bool

    def anchor_scores(self, logits: tf.Tensor) -> tf.Tensor:
        """What anchors are ranked by: float32 [batch, anchors]."""

    def box_rois(self, proposals: tf.Tensor) -> tf.Tensor:
        """The boxes for the next box head: float32 [batch, R, 4]."""

    def mask_rois(self, head: BoxHeadOutputs) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The boxes for the mask head, float32 [N, 4], and their int32 image and class ids."""


class Detecting:
    """Every proposal goes to the box head, and the detections that it finds to the mask head."""

    varying_samples = 0
    masks_by_stage = False

    def __init__(
        self, spec: SelectionSpec, layout: Layout, threshold: tf.Tensor, hook: Hook
    ) -> None:
        self.spec, self.threshold, self.hook = spec, threshold, hook
        self.layout: Layout = layout

    def anchor_scores(self, logits: tf.Tensor) -> tf.Tensor:
        return objectness(logits)

    def box_rois(self, proposals: tf.Tensor) -> tf.Tensor:
        return proposals

    def mask_rois(self, head: BoxHeadOutputs) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        spec, hook = self.spec, self.hook
        with tf.name_scope("selection"):
            chosen = choose_candidates(spec, head, self.layout, self.threshold)
            found = detections_from(spec, hook("selection/choices", chosen), head, self.layout)
            self.found = found._replace(boxes=hook("selection/boxes", found.boxes))
        with tf.name_scope("mask_align"):
            slots = real_slots(tf.reshape(tf.cast(found.real, tf.int32), [-1]))
            boxes = tf.gather(tf.reshape(self.found.boxes, [-1, 4]), slots)
            class_ids = tf.gather(tf.reshape(found.class_ids, [-1]), slots)
            return boxes, slots // spec.max_detections, class_ids
