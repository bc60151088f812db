"""Mask R-CNN: the stages, in order. What trains, predicts and is exported is this one network."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from rcnn_deploy.core import contract
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.network.backbone import Backbone
from rcnn_deploy.network.heads import BoxHead, MaskHead
from rcnn_deploy.network.preprocess import Layout, lay_out, to_canvas, to_image
from rcnn_deploy.network.proposals import choose_anchors, proposals_from
from rcnn_deploy.network.pyramid import Pyramid, used_levels
from rcnn_deploy.network.roi_align import FeatureTable
from rcnn_deploy.network.rpn import RpnHead, objectness
from rcnn_deploy.network.selection import Answers, Selected, choose_candidates, detections_from
from rcnn_deploy.network.units import Stage

CHECKPOINT_VERSION = 1

# Sees each stage's results by name, and returns what the later stages are to use. Export names
# the graph's tensors through it; `verify` compares them and swaps in the file's.
Tap = Callable[[str, tf.Tensor], tf.Tensor]


def _untouched(_name: str, value: tf.Tensor) -> tf.Tensor:
    return value


@keras.saving.register_keras_serializable("rcnn_deploy")
class MaskRCNN(keras.Model):
    """Without `spec.masks` it is a Faster R-CNN.

    training_photos: the digests of the photos that its weights were trained on, where known.
    """

    def __init__(self, spec: ModelSpec, training_photos: frozenset[str] = frozenset()) -> None:
        super().__init__(name="mask_rcnn")
        self.spec, self.training_photos = spec, training_photos
        self.backbone = Backbone(spec)
        self.pyramid = Pyramid(spec, self.backbone.output_widths)
        self.rpn = RpnHead(spec)
        self.box_head = BoxHead(spec)
        if spec.masks:
            self.mask_head = MaskHead(spec)
        self.built = True

    def call(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.detect(images, tf.constant(self.spec.score_threshold))

    def detect(
        self, images: tf.Tensor, score_threshold: tf.Tensor, tap: Tap = _untouched
    ) -> dict[str, tf.Tensor]:
        """uint8 [batch, height, width, 3] to the outputs that `core.contract` describes."""
        spec = self.spec
        with tf.name_scope("preprocess"):
            layout = lay_out(spec, images)
            canvases = tap("preprocess/canvas", to_canvas(spec, images, layout))
        maps = self.pyramid(self.backbone(canvases))
        maps = [tap(f"pyramid/p{n}", m) for n, m in zip(used_levels(spec), maps, strict=True)]

        logits, deltas = self.rpn(maps)
        with tf.name_scope("rpn"):
            scores, deltas = tap("rpn/objectness", objectness(logits)), tap("rpn/deltas", deltas)
        with tf.name_scope("proposals"):
            anchors = tap("proposals/choices", choose_anchors(spec, scores, deltas, layout.canvas))
            proposals = tap("proposals/boxes", proposals_from(spec, anchors, deltas, layout.canvas))

        with tf.name_scope("box_align"):
            table = FeatureTable(spec, maps, layout.canvas)
            boxes = tf.reshape(proposals, [-1, 4])
            image_ids = tf.range(tf.shape(boxes)[0]) // spec.proposals
            pooled = tap("box_align/pooled", table.align(boxes, image_ids, spec.box_pool))
        logits, deltas = self.box_head(pooled)
        with tf.name_scope("box_head"):
            logits = tf.reshape(logits, [-1, spec.proposals, 1 + spec.num_classes])
            deltas = tf.reshape(deltas, [-1, spec.proposals, spec.num_classes, 4])
            probabilities = tap("box_head/probabilities", tf.nn.softmax(logits))
            answers = Answers(
                proposals, anchors >= 0, probabilities, tap("box_head/deltas", deltas)
            )

        with tf.name_scope("selection"):
            chosen = choose_candidates(spec, answers, layout, score_threshold)
            found = detections_from(spec, tap("selection/choices", chosen), answers, layout)
            found = found._replace(boxes=tap("selection/boxes", found.boxes))
        masks = {contract.MASKS: self._masks(table, found, tap)} if spec.masks else {}
        return self._outputs(found, layout) | masks

    def _masks(self, table: FeatureTable, found: Selected, tap: Tap) -> tf.Tensor:
        """Run the mask head on the batch's real detections alone, and pad its results."""
        limit, size = self.spec.max_detections, self.spec.mask_size
        with tf.name_scope("mask_align"):
            real = tf.reshape(tf.cast(found.real, tf.int32), [-1])
            # Never none, because runtimes stumble on empty tensors.
            count = tf.maximum(tf.reduce_sum(real), 1)
            # Real slots first, in order, with no ties: CUDA's TopK reorders those past 256 values.
            total = tf.shape(real)[0]
            ranks = tf.cast(real * total - tf.range(total), tf.float32)
            slots = tf.math.top_k(ranks, count).indices
            boxes = tf.gather(tf.reshape(found.boxes, [-1, 4]), slots)
            class_ids = tf.gather(tf.reshape(found.class_ids, [-1]), slots)
            pooled = table.align(boxes, slots // limit, self.spec.mask_pool)
        logits = self.mask_head(tap("mask_align/pooled", pooled), class_ids)
        with tf.name_scope("mask_head"):
            masks = tap("mask_head/masks", tf.sigmoid(logits))
        with tf.name_scope("outputs"):
            blank_then_masks = tf.concat([tf.zeros([1, size, size]), masks], 0)
            return tf.gather(blank_then_masks, tf.reshape(tf.cumsum(real) * real, [-1, limit]))

    def _outputs(self, found: Selected, layout: Layout) -> dict[str, tf.Tensor]:
        with tf.name_scope("outputs"):
            boxes = to_image(self.spec, found.boxes, layout)
            return {
                contract.BOXES: boxes * tf.cast(found.real, tf.float32)[..., None],
                contract.SCORES: found.scores,
                contract.CLASS_IDS: found.class_ids,
                contract.NUM_DETECTIONS: tf.reduce_sum(tf.cast(found.real, tf.int32), 1),
            }

    def named_weights(self) -> dict[str, keras.Variable]:
        return {
            f"{stage.name}/{path}/{weight.name}": weight
            for stage in self.layers
            if isinstance(stage, Stage)
            for path, unit in stage.units.items()
            for weight in unit.weights
        }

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
        given = {name for name in arrays if spec.masks or not name.startswith("mask_head/")}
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
        return cls(ModelSpec.parse(config["spec"], "The checkpoint"))
