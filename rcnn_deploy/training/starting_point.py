"""The weights that a run starts from: random, a backbone's, or another checkpoint's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rcnn_deploy.checkpoints.timm_resnet import read_timm_resnet
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.settings import TrainSettings, resolve_settings, spec_for

Arrays = dict[str, np.ndarray]

# Output layers start near zero, so that the first steps don't wreck a pretrained backbone.
# A deformable convolution starts with its taps in their usual places.
OUTPUT_DEVIATIONS = {"logits": 0.01, "deltas": 0.001, "offsets": 0.0}


def random_arrays(spec: ModelSpec, seed: int) -> Arrays:
    random, arrays = np.random.default_rng(seed), {}
    for layer in spec.layer_table().layers():
        gain = 1 if layer.role in ("lateral", "level") else 2  # No ReLU follows those two.
        deviation = OUTPUT_DEVIATIONS.get(layer.role, np.sqrt(gain / np.prod(layer.shape[:-1])))
        kernel = random.standard_normal(layer.shape, np.float32) * np.float32(deviation)
        # Each residual block starts as the identity, which trains without batch statistics.
        starts = {"kernel": kernel, "gamma": layer.role != "residual", "variance": 1}
        for kind, shape in layer.weights.items():
            arrays[f"{layer.name}/{kind}"] = np.full(shape, starts.get(kind, 0), np.float32)
    return arrays


def fresh_start(
    settings: TrainSettings, class_names: Sequence[str], masks: bool
) -> tuple[ModelSpec, Arrays]:
    spec = spec_for(settings, None, class_names, masks)
    arrays = random_arrays(spec, settings.seed)
    if settings.backbone_weights:
        pretrained = read_timm_resnet(settings.backbone_weights)
        ours = spec.replace(deformable_stages=()).layer_table().weight_shapes("backbone")
        if ours != {name: a.shape for name, a in pretrained.items()}:
            raise InputError(
                f"{settings.backbone_weights} is not the ResNet that the settings describe. "
                "Choose the matching preset, or set block and stage_blocks in [model]. For a "
                'backbone of your own shape, set backbone_weights = "".'
            )
        arrays |= pretrained
        for layer in spec.layer_table().layers("backbone"):
            if layer.offsets and spec.deformable_modulated:  # Each tap's weight starts at a half.
                arrays[f"{layer.name}/kernel"] = 2 * pretrained[f"{layer.name}/kernel"]
    return spec, arrays


def pretrained_network(preset: str, class_names: Sequence[str]) -> MaskRCNN:
    """A preset's network as training would first see it."""
    settings = resolve_settings({"preset": preset})
    return MaskRCNN.from_arrays(*fresh_start(settings, class_names, masks=True))


def fine_tuning_start(
    source: MaskRCNN, settings: TrainSettings, class_names: Sequence[str], masks: bool
) -> tuple[ModelSpec, Arrays, str]:
    """Keep all of `source` but the outputs for classes it lacks, and say which those are."""
    spec = spec_for(settings, source.spec, class_names, masks)
    arrays, old = random_arrays(spec, settings.seed), source.arrays()
    known = [name for name in class_names if name in source.spec.class_names]
    new_ids, old_ids = ([s.class_names.index(name) for name in known] for s in (spec, source.spec))
    for layer in spec.layer_table().layers():
        for name in old.keys() & {f"{layer.name}/{kind}" for kind in layer.weights}:
            if not layer.per_class:
                arrays[name] = old[name]
            elif known:
                kept = old[name][..., layer.class_columns(old_ids)]
                arrays[name][..., layer.class_columns(new_ids)] = kept
    new = [name for name in class_names if name not in known]
    note = f"The class outputs start afresh for: {', '.join(new)}." if new else "No class is new."
    if spec.masks and not source.spec.masks:
        note += " The checkpoint has no mask head, so that starts afresh."
    return spec, arrays, note
