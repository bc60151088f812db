"""Where Detectron2 keeps each of our layers."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from rcnn_deploy.checkpoints.accounting import MAX_BLOCKS, MAX_HEAD_LAYERS, Place
from rcnn_deploy.core.spec.heads import MAX_HEADS, numbered

# Older versions saved these. Detectron2 takes them from the config, whatever the file holds.
FROM_CONFIG = re.compile(
    r"pixel_(mean|std)|proposal_generator\.anchor_generator\.cell_anchors\.\d+"
)


def places(tensors: Mapping[str, np.ndarray]) -> dict[str, Place]:
    rpn = "proposal_generator.rpn_head"
    found = {
        "backbone/stem": "backbone.bottom_up.stem.conv1",
        "rpn/logits": f"{rpn}.objectness_logits",
        "rpn/deltas": f"{rpn}.anchor_deltas",
        "mask_head/upsample": "roi_heads.mask_head.deconv",
        "mask_head/logits": "roi_heads.mask_head.predictor",
    }
    for level in range(2, 6):
        for block in range(MAX_BLOCKS):
            for unit in ("conv1", "conv2", "conv3", "shortcut", "offsets"):
                their_unit = "conv2_offset" if unit == "offsets" else unit
                theirs = f"backbone.bottom_up.res{level}.{block}.{their_unit}"
                found[f"backbone/stage{level}/block{block}/{unit}"] = theirs
        for unit in (f"lateral{level}", f"output{level}"):
            found[f"pyramid/{unit}"] = f"backbone.fpn_{unit}"
    for n in range(1, MAX_HEAD_LAYERS + 1):
        found[numbered("rpn/hidden", n)] = f"{rpn}.conv.conv{n - 1}"
        found[f"mask_head/conv{n}"] = f"roi_heads.mask_head.mask_fcn{n}"
    is_cascade = "roi_heads.box_predictor.0.cls_score.weight" in tensors
    for stage in range(MAX_HEADS if is_cascade else 1):
        ours, number = numbered("box_head", stage + 1), f".{stage}" * is_cascade
        found[f"{ours}/logits"] = f"roi_heads.box_predictor{number}.cls_score"
        found[f"{ours}/deltas"] = f"roi_heads.box_predictor{number}.bbox_pred"
        for n in range(1, MAX_HEAD_LAYERS + 1):
            for unit in (f"conv{n}", f"fc{n}"):
                found[f"{ours}/{unit}"] = f"roi_heads.box_head{number}.{unit}"
    if f"{rpn}.conv.conv0.weight" not in tensors:
        found["rpn/hidden"] = f"{rpn}.conv"
    return {unit: Place(layer, f"{layer}.norm") for unit, layer in found.items()}
