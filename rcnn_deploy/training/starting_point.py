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
OUTPUT_DEVIATIONS = {"logits": 0.01, "deltas": 0.001}
# For each layer with one part a class: columns a class, and columns before the first class.
CLASS_LAYERS = {"box_head/logits": (1, 1), "box_head/deltas": (4, 0), "mask_head/logits": (1, 0)}


def random_arrays(spec: ModelSpec, seed: int) -> Arrays:
    random = np.random.default_rng(seed)
    arrays = MaskRCNN(spec).arrays()
    last_in_block = "conv2/gamma" if spec.block == "basic" else "conv3/gamma"
    for name, values in arrays.items():
        stage, *_, unit, kind = name.split("/")
        if kind == "kernel":
            gain = 1 if stage == "pyramid" else 2  # No ReLU follows the pyramid's layers.
            deviation = OUTPUT_DEVIATIONS.get(unit, np.sqrt(gain / values[..., 0].size))
            arrays[name] = random.standard_normal(values.shape, np.float32) * np.float32(deviation)
        elif stage == "backbone" and name.endswith(last_in_block):
            # Each block starts as the identity, which trains without batch statistics.
            arrays[name] = np.zeros_like(values)
    return arrays


def fresh_start(
    settings: TrainSettings, class_names: Sequence[str], masks: bool
) -> tuple[ModelSpec, Arrays]:
    spec = spec_for(settings, None, class_names, masks)
    arrays = random_arrays(spec, settings.seed)
    if settings.backbone_weights:
        pretrained = read_timm_resnet(settings.backbone_weights)
        ours = {name: a.shape for name, a in arrays.items() if name.startswith("backbone/")}
        if ours != {name: a.shape for name, a in pretrained.items()}:
            raise InputError(
                f"{settings.backbone_weights} is not the ResNet that the settings describe. "
                "Choose the matching preset, or set block and stage_blocks in [model]."
            )
        arrays |= pretrained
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
    shared = {
        "box_head/deltas": not spec.box_per_class,
        "mask_head/logits": not spec.mask_per_class,
    }
    for name in arrays.keys() & old.keys():
        layer = name.rpartition("/")[0]
        if layer not in CLASS_LAYERS or shared.get(layer):
            arrays[name] = old[name]
            continue
        width, first = CLASS_LAYERS[layer]
        new_columns, old_columns = (
            [*range(first)]
            + [first + width * names.index(kept) + part for kept in known for part in range(width)]
            for names in (spec.class_names, source.spec.class_names)
        )
        if known:
            arrays[name][..., new_columns] = old[name][..., old_columns]
    new = [name for name in class_names if name not in known]
    note = f"The class outputs start afresh for: {', '.join(new)}." if new else "No class is new."
    if spec.masks and not source.spec.masks:
        note += " The checkpoint has no mask head, so that starts afresh."
    return spec, arrays, note
