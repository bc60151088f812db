"""Mask R-CNN: the stages, in order. What trains, predicts and is exported is this one network."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from rcnn_deploy.checkpoints.keras_file import CHECKPOINT_VERSION
from rcnn_deploy.core import contract
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec, stages
from rcnn_deploy.core.spec.architecture import describe_network
from rcnn_deploy.core.spec.heads import SelectionSpec, numbered
from rcnn_deploy.network.layers.backbone import Backbone
from rcnn_deploy.network.layers.heads import BoxHead, MaskHead, mean_of
from rcnn_deploy.network.layers.pyramid import Pyramid
from rcnn_deploy.network.layers.rpn import RpnHead
from rcnn_deploy.network.outlines import follow_masks, with_margin
from rcnn_deploy.network.preprocess import lay_out, to_canvas, to_image
from rcnn_deploy.network.proposals import Proposer
from rcnn_deploy.network.roi_align import FeatureTable
from rcnn_deploy.network.selection import BoxHeadOutputs, slot_rows
from rcnn_deploy.network.selectors import Detecting, Hook, RoiSelector
from rcnn_deploy.network.units import Unit, Weights


def _untouched(_name: str, value: tf.Tensor) -> tf.Tensor:
    return value


class Trunk(NamedTuple):
    """What depends on the canvas alone, and takes nearly all of the time."""

    maps: list[tf.Tensor]
    rpn: tuple[tf.Tensor, tf.Tensor]  # its logits and deltas


class StageOutputs(NamedTuple):
    maps: list[tf.Tensor]
    rpn_logits: tf.Tensor
    rpn_deltas: tf.Tensor
    box_heads: list[BoxHeadOutputs]
    mask_logits: list[tf.Tensor]  # For each mask head.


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
        self.mask_heads = [MaskHead(stage, spec, table) for stage in spec.mask_stages if spec.masks]
        if spec.masks:
            self.mask_head = self.mask_heads[0]
        self.built = True

    def call(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.detect(images, tf.constant(self.spec.score_threshold))

    def trunk(self, canvases: tf.Tensor) -> Trunk:
        maps = self._pyramid_of(canvases)
        return Trunk(maps, self.rpn(maps))

    def _pyramid_of(
        self, canvases: tf.Tensor, features: Mapping[str, tf.Tensor] | None = None
    ) -> list[tf.Tensor]:
        return self.pyramid(self.backbone.results(self.table.backbone_outputs, canvases, features))

    def forward(
        self,
        canvases: tf.Tensor,
        size: tf.Tensor,
        selector: RoiSelector,
        hook: Hook = _untouched,
        features: Mapping[str, tf.Tensor] | None = None,
        trunk: Trunk | None = None,
    ) -> StageOutputs:
        """canvases: [batch, height, width, 3], normalised. size: int32 [(height, width)].

        features: the results of some of the backbone's steps, by name, where those are known.
        trunk: likewise the pyramid's and the RPN's results, which a hook then can't influence.
        """
        spec, proposing = self.spec, self.spec.only(stages.ProposalSpec)
        maps = trunk.maps if trunk else self._pyramid_of(canvases, features)
        maps = [hook(f"pyramid/p{n}", m) for n, m in zip(spec.used_levels, maps, strict=True)]

        rpn_logits, rpn_deltas = trunk.rpn if trunk else self.rpn(maps)
        with tf.name_scope("rpn"):
            scores = hook("rpn/logits", rpn_logits) if spec.proposals_by_level else rpn_logits
            if not spec.ranks_logits:
                scores = hook("rpn/objectness", selector.anchor_scores(scores))
            rpn_deltas = hook("rpn/deltas", rpn_deltas)
        with tf.name_scope("proposals"):
            proposer = Proposer(proposing, rpn_deltas, size, selector.layout)
            if spec.proposals_by_level:
                anchors = hook("proposals/choices", proposer.choose_by_level(scores, canvases))
            else:
                anchors = hook("proposals/choices", proposer.choose(scores))
            proposals = hook("proposals/boxes", proposer.boxes(anchors))

        with tf.name_scope("box_align"):
            pooled_maps = maps[spec.used_levels.index(spec.roi_first_level) :]
            tables = [FeatureTable(spec.only(stages.RoiAlignSpec), pooled_maps, size)]
        if spec.masks and spec.mask_detail_convs:
            with tf.name_scope("mask_align"):
                detail = self.pyramid.units["detail"](pooled_maps[0])
                tables.append(FeatureTable(spec.only(stages.RoiAlignSpec), [detail], size))
        heads = self._run_box_heads(tables[0], proposer, proposals, anchors, selector, hook)
        mask_logits = self._run_mask_heads(tables, heads[-1], selector, hook)
        return StageOutputs(maps, rpn_logits, rpn_deltas, heads, mask_logits)

    def _run_box_heads(
        self,
        table: FeatureTable,
        proposer: Proposer,
        proposals: tf.Tensor,
        anchors: tf.Tensor,
        selector: RoiSelector,
        hook: Hook,
    ) -> list[BoxHeadOutputs]:
        """Each head refines the boxes for the next. The last one's results have no number."""
        spec = self.spec
        heads: list[BoxHeadOutputs] = []
        for number, head in enumerate(self.box_heads, 1):
            rois = selector.box_rois(proposals)
            with tf.name_scope("box_align"):
                samples = spec.box_bin_samples or selector.varying_samples
                pooled = table.align_by_image(rois, spec.box_pool, samples)
                pooled = hook(numbered("box_align/pooled", number), pooled)
            logits, deltas = head(pooled)
            with tf.name_scope("box_head"):
                logits, deltas = (
                    tf.reshape(x, [-1, rois.shape[1], *x.shape[1:]]) for x in (logits, deltas)
                )
                if spec.box_heads > 1:
                    logits = hook(f"box_head/logits{number}", logits)
                if number < spec.box_heads:
                    shares = head.probabilities(logits)
                    deltas = hook(f"box_head/deltas{number}", deltas)
                    moved = proposer.clipped(head.refine(rois, logits, deltas), to_image=True)
                    proposals = hook(f"box_head/boxes{number}", moved)
                else:
                    shares = head.probabilities(*(earlier.logits for earlier in heads), logits)
                    shares = hook("box_head/probabilities", shares)
                    deltas = hook("box_head/deltas", deltas)
                heads.append(BoxHeadOutputs(rois, anchors >= 0, logits, shares, deltas))
        return heads

    def _run_mask_heads(
        self, tables: list[FeatureTable], found: BoxHeadOutputs, selector: RoiSelector, hook: Hook
    ) -> list[tf.Tensor]:
        """tables: the pyramid's, and then that of any map of detail."""
        spec, logits = self.spec, []
        boxes, image_ids, class_ids = selector.mask_rois(found)
        for number, head in enumerate(self.mask_heads):
            if number and selector.masks_by_stage:
                boxes, image_ids, class_ids = selector.mask_rois(found)
            if not number or selector.masks_by_stage:
                with tf.name_scope("mask_align"):
                    samples = spec.mask_bin_samples or selector.varying_samples
                    seen = with_margin(spec, boxes)
                    pooled = tables[0].align(seen, image_ids, spec.mask_pool, samples)
                    pooled = hook("mask_align/pooled", pooled)
                    detail = [
                        each.align(seen, image_ids, 2 * spec.mask_pool) for each in tables[1:]
                    ]
            logits.append(head(pooled, class_ids, *detail))
        return logits

    def detect(
        self,
        images: tf.Tensor,
        score_threshold: tf.Tensor,
        hook: Hook = _untouched,
        trunk: Trunk | None = None,
    ) -> dict[str, tf.Tensor]:
        """uint8 [batch, height, width, 3] to the outputs that `core.contract` describes."""
        spec, preprocess = self.spec, self.spec.only(stages.PreprocessSpec)
        with tf.name_scope("preprocess"):
            layout = lay_out(preprocess, images)
            canvases = hook("preprocess/canvas", to_canvas(preprocess, images, layout))
        selector = Detecting(spec.only(SelectionSpec), layout, score_threshold, hook)
        mask_logits = self.forward(canvases, layout.canvas, selector, hook, trunk=trunk).mask_logits
        found = selector.found
        if mask_logits:
            with tf.name_scope("mask_head"):
                masks = hook("mask_head/masks", mean_of([*map(tf.sigmoid, mask_logits)]))
            if spec.follows_masks:
                with tf.name_scope("outputs"):
                    found, masks = follow_masks(spec, found, masks, layout, score_threshold, hook)
        with tf.name_scope("outputs"):
            boxes = to_image(preprocess, found.boxes, layout)
            outputs = {
                contract.BOXES: boxes * tf.cast(found.real, tf.float32)[..., None],
                contract.SCORES: found.scores,
                contract.CLASS_IDS: found.class_ids,
                contract.NUM_DETECTIONS: tf.reduce_sum(tf.cast(found.real, tf.int32), 1),
            }
            if mask_logits:
                blank_then_masks = tf.concat([tf.zeros([1, *[spec.mask_size] * 2]), masks], 0)
                outputs[contract.MASKS] = tf.gather(blank_then_masks, slot_rows(found.real))
        return outputs

    def weighted(self) -> list[Weights]:
        """All that has weights, in the table's order."""
        return [unit for stage in self.layers for unit in stage.units.values()]

    def all_units(self) -> list[Unit]:
        """Those of them that have a kernel."""
        return [unit for unit in self.weighted() if isinstance(unit, Unit)]

    def named_weights(self) -> dict[str, keras.Variable]:
        return {f"{u.layer.name}/{w.name}": w for u in self.weighted() for w in u.weights}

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
