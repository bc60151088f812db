"""Mask R-CNN: the stages, in order. What trains, predicts and is exported is this one network."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import keras
import numpy as np
import tensorflow as tf

from rcnn_deploy.core import contract
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec, stages
from rcnn_deploy.core.spec.architecture import describe_network
from rcnn_deploy.network.layers.backbone import Backbone
from rcnn_deploy.network.layers.heads import BoxHead, MaskHead
from rcnn_deploy.network.layers.pyramid import Pyramid
from rcnn_deploy.network.layers.rpn import RpnHead, objectness
from rcnn_deploy.network.preprocess import Layout, lay_out, to_canvas, to_image
from rcnn_deploy.network.proposals import Proposer
from rcnn_deploy.network.roi_align import FeatureTable
from rcnn_deploy.network.selection import (
    BoxHeadOutputs,
    choose_candidates,
    detections_from,
    real_slots,
)
from rcnn_deploy.network.units import Unit

CHECKPOINT_VERSION = 1

# Sees each stage's results by name, and returns what the later stages are to use. Export names
# the graph's tensors through it; `verify` compares them and swaps in the file's.
Hook = Callable[[str, tf.Tensor], tf.Tensor]


def _untouched(_name: str, value: tf.Tensor) -> tf.Tensor:
    return value


class RoiSelector(Protocol):
    """The choices in which predicting and training differ. Each forward pass needs a new one."""

    @property
    def layout(self) -> Layout | None:
        """Where the image lies on the canvas, if all of the batch's lie alike."""

    # The samples along a bin's side where the spec lets them vary; 0 does so.
    varying_samples: int

    def anchor_scores(self, logits: tf.Tensor) -> tf.Tensor:
        """What anchors are ranked by: float32 [batch, anchors]."""

    def box_rois(self, proposals: tf.Tensor) -> tf.Tensor:
        """The boxes for the next box head: float32 [batch, R, 4]."""

    def mask_rois(self, head: BoxHeadOutputs) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The boxes for the mask head, float32 [N, 4], and their int32 image and class ids."""


class StageOutputs(NamedTuple):
    maps: list[tf.Tensor]
    rpn_logits: tf.Tensor
    rpn_deltas: tf.Tensor
    box_heads: list[BoxHeadOutputs]
    mask_logits: tf.Tensor | None


class _Detecting:
    """Every proposal goes to the box head, and the detections that it finds to the mask head."""

    varying_samples = 0

    def __init__(
        self, spec: stages.SelectionSpec, layout: Layout, threshold: tf.Tensor, hook: Hook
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
            self.real = tf.reshape(tf.cast(found.real, tf.int32), [-1])
            slots = real_slots(self.real)
            boxes = tf.gather(tf.reshape(self.found.boxes, [-1, 4]), slots)
            class_ids = tf.gather(tf.reshape(found.class_ids, [-1]), slots)
            return boxes, slots // spec.max_detections, class_ids


@keras.saving.register_keras_serializable("rcnn_deploy")
class MaskRCNN(keras.Model):
    """Without `spec.masks` it is a Faster R-CNN.

    training_photos: the digests of the photos that its weights were trained on, where known.
    """

    def __init__(self, spec: ModelSpec, training_photos: frozenset[str] = frozenset()) -> None:
        super().__init__(name="mask_rcnn")
        self.spec, self.training_photos = spec, training_photos
        self.table = table = spec.layer_table()
        # Saved files find a stage's weights by these attributes' names, and by their classes'.
        self.backbone = Backbone("backbone", spec, table)
        self.pyramid = Pyramid("pyramid", spec, table)
        self.rpn = RpnHead("rpn", spec, table)
        self.box_heads = [BoxHead(stage, spec, table) for stage in spec.box_stages]
        self.box_head = self.box_heads[0]
        if spec.masks:
            self.mask_head = MaskHead("mask_head", spec, table)
        self.built = True

    def call(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.detect(images, tf.constant(self.spec.score_threshold))

    def forward(
        self,
        canvases: tf.Tensor,
        size: tf.Tensor,
        selector: RoiSelector,
        hook: Hook = _untouched,
        features: Sequence[tf.Tensor] = (),
    ) -> StageOutputs:
        """canvases: [batch, height, width, 3], normalised. size: int32 [(height, width)].

        features: the backbone's first maps of them, where those are already known.
        """
        spec, proposing = self.spec, self.spec.only(stages.ProposalSpec)
        maps = self.pyramid(self.backbone(canvases, features))
        maps = [hook(f"pyramid/p{n}", m) for n, m in zip(spec.used_levels, maps, strict=True)]

        rpn_logits, rpn_deltas = self.rpn(maps)
        with tf.name_scope("rpn"):
            if spec.proposals_by_level:
                scores = hook("rpn/logits", rpn_logits)
            else:
                scores = hook("rpn/objectness", selector.anchor_scores(rpn_logits))
            rpn_deltas = hook("rpn/deltas", rpn_deltas)
        with tf.name_scope("proposals"):
            proposer = Proposer(proposing, rpn_deltas, size, selector.layout)
            if spec.proposals_by_level:
                anchors = hook("proposals/choices", proposer.choose_by_level(scores, canvases))
            else:
                anchors = hook("proposals/choices", proposer.choose(scores))
            proposals = hook("proposals/boxes", proposer.boxes(anchors))

        with tf.name_scope("box_align"):
            table = FeatureTable(spec.only(stages.RoiAlignSpec), maps, size)
        heads = []
        for head in self.box_heads:
            rois = selector.box_rois(proposals)
            count = rois.shape[1]
            with tf.name_scope("box_align"):
                boxes = tf.reshape(rois, [-1, 4])
                image_ids = tf.range(tf.shape(boxes)[0]) // count
                samples = spec.box_bin_samples or selector.varying_samples
                pooled = table.align(boxes, image_ids, spec.box_pool, samples, count)
                pooled = hook("box_align/pooled", pooled)
            logits, deltas = head(pooled)
            with tf.name_scope(head.name):
                logits = tf.reshape(logits, [-1, count, logits.shape[-1]])
                probabilities = hook(f"{head.name}/probabilities", head.probabilities(logits))
                deltas = tf.reshape(deltas, [-1, count, spec.num_classes, 4])
                deltas = hook(f"{head.name}/deltas", deltas)
                heads.append(BoxHeadOutputs(rois, anchors >= 0, logits, probabilities, deltas))

        boxes, image_ids, class_ids = selector.mask_rois(heads[-1])
        mask_logits = None
        if spec.masks:
            with tf.name_scope("mask_align"):
                samples = spec.mask_bin_samples or selector.varying_samples
                pooled = table.align(boxes, image_ids, spec.mask_pool, samples)
                pooled = hook("mask_align/pooled", pooled)
            mask_logits = self.mask_head(pooled, class_ids)
        return StageOutputs(maps, rpn_logits, rpn_deltas, heads, mask_logits)

    def detect(
        self, images: tf.Tensor, score_threshold: tf.Tensor, hook: Hook = _untouched
    ) -> dict[str, tf.Tensor]:
        """uint8 [batch, height, width, 3] to the outputs that `core.contract` describes."""
        spec, preprocess = self.spec, self.spec.only(stages.PreprocessSpec)
        with tf.name_scope("preprocess"):
            layout = lay_out(preprocess, images)
            canvases = hook("preprocess/canvas", to_canvas(preprocess, images, layout))
        selector = _Detecting(spec.only(stages.SelectionSpec), layout, score_threshold, hook)
        mask_logits = self.forward(canvases, layout.canvas, selector, hook).mask_logits
        found, real = selector.found, selector.real
        with tf.name_scope("outputs"):
            boxes = to_image(preprocess, found.boxes, layout)
            outputs = {
                contract.BOXES: boxes * tf.cast(found.real, tf.float32)[..., None],
                contract.SCORES: found.scores,
                contract.CLASS_IDS: found.class_ids,
                contract.NUM_DETECTIONS: tf.reduce_sum(tf.cast(found.real, tf.int32), 1),
            }
        if mask_logits is not None:
            with tf.name_scope("mask_head"):
                masks = hook("mask_head/masks", tf.sigmoid(mask_logits))
            with tf.name_scope("outputs"):
                blank_then_masks = tf.concat([tf.zeros([1, *[spec.mask_size] * 2]), masks], 0)
                rows = tf.reshape(tf.cumsum(real) * real, [-1, spec.max_detections])
                outputs[contract.MASKS] = tf.gather(blank_then_masks, rows)
        return outputs

    def all_units(self) -> list[Unit]:
        """In the table's order."""
        return [unit for stage in self.layers for unit in stage.units.values()]

    def named_weights(self) -> dict[str, keras.Variable]:
        return {f"{u.layer.name}/{w.name}": w for u in self.all_units() for w in u.weights}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: weight.numpy() for name, weight in self.named_weights().items()}

    @classmethod
    def from_arrays(
        cls,
        spec: ModelSpec,
        arrays: Mapping[str, np.ndarray],
        training_photos: frozenset[str] = frozenset(),
    ) -> Self:
        """Build a network from exactly its weights; a spec without masks leaves those out."""
        network = cls(spec, training_photos)
        weights = network.named_weights()
        given = arrays.keys() - (
            describe_network(spec, masks=True).weight_shapes() - weights.keys()
        )
        misfits = given ^ weights.keys()
        misfits |= {n for n in given - misfits if arrays[n].shape != tuple(weights[n].shape)}
        if misfits:
            raise InputError(
                f"{len(misfits)} weights don't fit this model's settings, such as {min(misfits)}."
            )
        for name, weight in weights.items():
            weight.assign(arrays[name])
        return network

    def with_spec(self, spec: ModelSpec) -> Self:
        """The same weights under other settings."""
        if spec == self.spec:
            return self
        return self.from_arrays(spec, self.arrays(), self.training_photos)

    def get_config(self) -> dict[str, Any]:
        return {"format_version": CHECKPOINT_VERSION, "spec": self.spec.model_dump(mode="json")}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(ModelSpec.parse(config["spec"], "The checkpoint", saved=True))
