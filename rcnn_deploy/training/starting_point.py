"""The weights that a run starts from: random, a backbone's, or another checkpoint's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rcnn_deploy.checkpoints.pretrained.dinov2 import read_dinov2
from rcnn_deploy.checkpoints.pretrained.timm_resnet import read_timm_resnet
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.architecture import CANVAS
from rcnn_deploy.core.spec.layers import Layer, LayerTable
from rcnn_deploy.core.spec.model import score_scale
from rcnn_deploy.core.spec.resnet import ResNetSpec
from rcnn_deploy.core.spec.stages import OutputSpec
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.settings import TrainSettings, spec_for

Arrays = dict[str, np.ndarray]

# Output layers start near zero, so that the first steps don't wreck a pretrained backbone.
# A deformable convolution starts with its taps in their usual places.
OUTPUT_DEVIATIONS = {"logits": 0.01, "deltas": 0.001, "offsets": 0.0}


def random_arrays(spec: ModelSpec, seed: int) -> Arrays:
    random, arrays = np.random.default_rng(seed), {}
    for layer in spec.layer_table().weighted():
        starts: dict[str, Any] = {"gamma": 1, "variance": 1}
        if isinstance(layer, Layer):
            starts["kernel"] = _deviation(layer) * random.standard_normal(layer.shape, np.float32)
            # Each residual block starts as the identity, which trains without batch statistics.
            if layer.role == "residual":
                starts["gamma" if "gamma" in layer.weights else "kernel"] = 0
        for kind, shape in layer.weights.items():
            arrays[f"{layer.name}/{kind}"] = np.full(shape, starts.get(kind, 0), np.float32)
    return arrays


def _deviation(layer: Layer) -> np.float32:
    gain = 1 if layer.role in ("lateral", "level", "qkv") else 2  # No ReLU follows those.
    return np.float32(OUTPUT_DEVIATIONS.get(layer.role, np.sqrt(gain / np.prod(layer.shape[:-1]))))


def fresh_start(
    settings: TrainSettings, class_names: Sequence[str], masks: bool
) -> tuple[ModelSpec, Arrays]:
    spec = spec_for(settings, None, class_names, masks)
    arrays = random_arrays(spec, settings.seed)
    if settings.backbone_weights:
        arrays |= _pretrained_resnet(spec, settings.backbone_weights)
    if settings.vit_weights and spec.backbone_family == "dinov2":
        arrays |= read_dinov2(settings.vit_weights, spec)
    return spec, arrays


def _pretrained_resnet(spec: ModelSpec, source: str) -> Arrays:
    """As many of its stages as the spec has."""
    pretrained = read_timm_resnet(source)
    plain = spec.replace(deformable_stages=())
    whole = LayerTable(spec.layer_widths)
    plain.only(ResNetSpec).add_layers(whole, CANVAS)
    ours = spec.layer_table().weight_shapes("backbone")
    fits = whole.weight_shapes() == {name: a.shape for name, a in pretrained.items()}
    if not fits or ours.keys().isdisjoint(pretrained):
        raise InputError(
            f"{source} is not the ResNet that the settings describe. "
            "Choose the matching --backbone or preset, or set block and stage_blocks in [model]. "
            'For a backbone of your own shape, set backbone_weights = "".'
        )
    arrays = {name: values for name, values in pretrained.items() if name in ours}
    for layer in spec.layer_table().layers("backbone"):
        if layer.offsets and spec.deformable_modulated:  # Each tap's weight starts at a half.
            arrays[f"{layer.name}/kernel"] = 2 * pretrained[f"{layer.name}/kernel"]
    return arrays


def fine_tuning_start(
    source: MaskRCNN, settings: TrainSettings, class_names: Sequence[str], masks: bool
) -> tuple[ModelSpec, Arrays, str]:
    """Keep all of `source` but the outputs for classes it lacks, and say which those are."""
    spec = spec_for(settings, source.spec, class_names, masks)
    arrays, old = random_arrays(spec, settings.seed), source.arrays()
    known = [name for name in class_names if name in source.spec.class_names]
    new_ids, old_ids = ([s.class_names.index(name) for name in known] for s in (spec, source.spec))
    for layer in spec.layer_table().weighted():
        for name in old.keys() & {f"{layer.name}/{kind}" for kind in layer.weights}:
            if not (isinstance(layer, Layer) and layer.per_class):
                arrays[name] = old[name]
            elif known:
                kept = old[name][..., layer.class_columns(old_ids)]
                arrays[name][..., layer.class_columns(new_ids)] = kept
    new = [name for name in class_names if name not in known]
    note = f"The class outputs start afresh for: {', '.join(new)}." if new else "No class is new."
    if spec.masks and not source.spec.masks:
        note += " The checkpoint has no mask head, so that starts afresh."
    return spec, arrays, note


def unfitted_threshold(spec: ModelSpec, source: ModelSpec | None) -> float:
    """The score threshold that holds until validation can choose one.

    A checkpoint's is no use if its scores were lowered differently, or if it is the low one that
    its framework uses for measuring AP.
    """
    power = spec.masks * spec.mask_score_power
    is_alike = source and source.masks * source.mask_score_power == power
    if source and is_alike and source.score_threshold > LOW_SCORE_THRESHOLD:
        return source.score_threshold
    return score_scale(spec) * OutputSpec.model_fields["score_threshold"].default
