"""Writes docs/settings.md from the settings' docstrings: `python -m tests.settings_page`."""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

from rcnn_deploy.core.spec import ModelSpec, heads, stages
from rcnn_deploy.core.spec.dinov2 import Dinov2Spec
from rcnn_deploy.core.spec.fields import Settings
from rcnn_deploy.core.spec.resnet import ResNetSpec
from rcnn_deploy.core.spec.swin import SwinSpec
from rcnn_deploy.training.settings import TrainSettings, resolve_settings

PAGE = Path(__file__).parent.parent / "docs/settings.md"
# The keys that some rule in `training/planning/` chooses.
PLANNED = {
    *("short_side", "long_side", "min_scale", "tile", "block", "stage_blocks", "rpn_levels"),
    *("anchor_sizes", "anchor_ratios", "pre_nms_proposals", "proposals", "box_width", "mask_pool"),
    *("max_detections", "backbone_weights", "frozen_stages", "epochs", "repeats", "crop"),
    *("validate_every", "validation_photos", "validation_tiles", "batch_size", "backbone_rate"),
    *("muon", "rpn_samples", "anchor_iou", "roi_samples", "near_boxes", "graded_scores"),
    *("mask_samples", "backbone_family", "shrink", "mask_width", "mask_convs"),
    *("mask_context_convs", "mask_detail_convs", "mask_upsample_width", "mask_upsamples"),
    *("mask_margin", "mask_box_share", "mask_score_power"),
}
# The keys that every training fills in from its data.
MEASURED = {
    "class_names": "From the labels",
    "score_threshold": "Fitted in validation",
    "least_trained_scale": "From the photos",
    "longest_trained_object": "From the labels",
}
# Each section's keys and opening. A key that several stages read is listed under the first.
SECTIONS = {
    "Outputs": (stages.OutputSpec.model_fields, "These decide what the model reports."),
    "Reading pictures": (
        stages.PictureSpec.model_fields,
        "These decide how a file's samples become the 8-bit red, green and blue of the network.",
    ),
    "Preprocessing": (
        stages.PreprocessSpec.model_fields,
        "Each image is resized and then padded. The padded picture that the network sees is "
        "called the canvas.",
    ),
    "Backbone": (
        ["backbone_family", *ResNetSpec.model_fields],
        "The backbone turns the canvas into four maps of features, each half the size of the last. "
        "A layer's width is its number of output channels.",
    ),
    "DINOv2": (
        Dinov2Spec.model_fields,
        'With `backbone_family = "dinov2"`, a vision transformer runs beside the ResNet. It cuts '
        "the canvas into patches, and turns each into a token, which is a list of numbers. In each "
        "of its blocks, attention lets every token read from the others.",
    ),
    "Swin": (
        SwinSpec.model_fields,
        'With `backbone_family = "swin"`, the backbone is a Swin transformer, as imported from '
        "[MMDetection](mmdetection.md#swin). Its tokens start as patches of 4 pixels a side, and "
        "each later stage merges four into one. Attention stays within square windows.",
    ),
    "Pyramid": (
        stages.PyramidSpec.model_fields,
        "The feature pyramid mixes those maps into levels 2 to 5. Level n has one cell for every "
        "2ⁿ pixels of the canvas, and level 6 is every second cell of level 5. A level that no "
        "later stage reads is not computed.",
    ),
    "Anchors and RPN": (
        stages.RpnSpec.model_fields,
        "Anchors are boxes of fixed shapes, placed on every cell of a level. The region proposal "
        "network (RPN) scores each anchor, and predicts four deltas that move it onto an object: "
        "a shift in x and y, and the logarithms of a change in width and height.",
    ),
    "Proposals": (
        stages.ProposalSpec.model_fields,
        "The best anchors, once moved, are the proposals. Non-maximum suppression (NMS) drops "
        "those that overlap a better one. Overlap is measured as intersection over union (IoU).",
    ),
    "ROIAlign": (
        stages.RoiAlignSpec.model_fields,
        "ROIAlign divides a box into a grid of bins, and pools each bin's features from one level "
        "of the pyramid.",
    ),
    "Box head": (
        heads.BoxHeadSpec.model_fields,
        "The box head scores each proposal for every class, and refines its box.",
    ),
    "Cascade": (
        heads.CascadeSpec.model_fields,
        "A cascade has several box heads in a row. Each pools the boxes that the one before it "
        "refined, and is trained to ask for a closer fit. The last head gives the final boxes.",
    ),
    "Selection": (
        heads.SelectionSpec.model_fields,
        "A candidate is a proposal together with a class. The best candidates become the objects.",
    ),
    "Mask head": (heads.MaskHeadSpec.model_fields, "The mask head draws each object's mask."),
    "Outlines": (
        heads.OutlineSpec.model_fields,
        "An object's mask can [improve its box and its score](training-method.md#outlines). A "
        "model whose mask head is dropped reports the box head's own boxes and scores.",
    ),
    "A width for each layer": (
        ["layer_widths"],
        "The widths above each apply to a run of layers. Any single layer may depart from them.",
    ),
}
MODEL = """\
<!-- Written by `python -m tests.settings_page`. Edit the fields' docstrings, not this page. -->

# Settings

This page lists every setting of a model and of a training run.

The Default column shows what `rcnn-deploy train` uses when you set nothing. Where it says \
"Planned", the [plan](training.md#the-plan) chooses the value from your data and your machine, and \
`rcnn-deploy inspect DATA` shows its choice. The plan never changes a key that you have set. \
Naming a [preset](training.md#starting-points) turns the plan off. The values given for that case \
are those of `--preset resnet18`, and the other presets change some of them. An imported \
checkpoint brings its own values.

## Model

A model's settings are called its spec. They are stored in its checkpoint and in its ONNX file, \
and `rcnn-deploy inspect MODEL` lists them. To change one for an export, add `--set KEY=VALUE`, or \
`--set rpn_levels=3,4,5` for a list. To change one for a training, put it under `[model]` in the \
[settings file](training.md#settings).

Each setting has a kind, which says whether it can still change once the model is trained.

| Kind | Meaning |
|---|---|
| deployment | Each export may choose its own value. `verify` takes the value from the ONNX file. |
| trained | The weights were trained with this value. `--set` can change it, but rarely should. |
| length | The values may change, but the weights fix how many there are. |
| structural | The shapes of the weights depend on it, so `--set` and `--from` refuse a change. |

A spec may ask for up to 5,000 classes, 8,192 pixels a side, 20,000 proposals, 5,000 detections, \
400 million weights, and 8 GB of pooled features for one image. A spec past any of these limits is \
refused before anything is built.
"""
WIDTHS = """\
```toml
[model.layer_widths]
"backbone/stage3/block0/conv1" = 40
"rpn/hidden" = 32
```

The layers have these names, where N counts up:

| Stage | Layers |
|---|---|
| `backbone/` | `stem`, and `conv1`, `conv2`, `conv3` and `shortcut` under `stageN/blockN/`. \
Stages count from 2, and blocks from 0. |
| `pyramid/` | `lateral2` to `lateral5`, and `detail` |
| `rpn/` | `hidden`, `hidden2` and so on |
| `box_head/` | `convN` and `fcN`, from 1 |
| `mask_head/` | `convN`, `contextN` and `detailN` from 1, `context_upsample`, `upsample`, \
`upsample2` and `upsample3` |
| `box_head2/`, `mask_head2/` and so on | The same, for each later head |

Layers whose results are added together must be equally wide. That ties a stage's shortcut to the \
last convolution of each of its blocks, and the four lateral layers to each other. A convolution's \
groups must divide both its own width and that of the layer before it. The pyramid's outputs all \
have `pyramid_width`. A spec that breaks one of these rules is refused, with the layers' names.

Pretrained weights have the usual widths, so a backbone of other widths needs \
`backbone_weights = ""`.
"""
TRAINING = """\
## Training

These keys go at the top of the file that you give to `train --settings`.
"""


def descriptions(group):
    """The docstring under each field, in `group` and its bases."""
    found = {}
    for base in (base for base in group.__mro__ if issubclass(base, Settings)):
        for field, after in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = " ".join(after.value.value.split())
    return found


def default_cell(key, field, usual):
    cell = f"`{json.dumps(usual)}`" if key not in MEASURED else MEASURED[key]
    if get_origin(field.annotation) is Literal:
        others = (value for value in get_args(field.annotation) if value != usual)
        cell += f" (or {', '.join(f'`{json.dumps(value)}`' for value in others)})"
    return f"Planned. Without a plan, {cell}" if key in PLANNED else cell


def table(group, keys, headings):
    settings, meanings = resolve_settings({}), descriptions(group)
    usual = dict(settings) | {"model": {}} | settings.model
    rows = [headings, ["---"] * len(headings)]
    for key in keys:
        field = group.model_fields[key]
        default = default_cell(key, field, usual.get(key, field.default))
        rows.append([f"`{key}`", default, *(field.json_schema_extra or {}).values(), meanings[key]])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def page():
    parts, left = [MODEL], dict(ModelSpec.model_fields)
    for title, (keys, opening) in SECTIONS.items():
        keys = [key for key in keys if left.pop(key, None)]
        rows = table(ModelSpec, keys, ["Key", "Default", "Kind", "Meaning"])
        parts += [f"### {title}\n", f"{opening}\n", rows]
    assert not left, f"No section lists {', '.join(left)}"
    training = table(TrainSettings, TrainSettings.model_fields, ["Key", "Default", "Meaning"])
    return "\n".join([*parts, WIDTHS, TRAINING, training])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
