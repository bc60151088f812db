"""Where torchvision keeps each of our layers."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from rcnn_deploy.checkpoints.accounting import MAX_HEAD_LAYERS, Place
from rcnn_deploy.checkpoints.pytorch.weights import resnet_places
from rcnn_deploy.core.spec.architecture import numbered


def places(tensors: Mapping[str, np.ndarray]) -> dict[str, Place]:
    def wrapped(path: str, before_0_13: str = "") -> Place:
        """Version 0.13 put convolutions into a Sequential with their norm."""
        is_old = f"{before_0_13}.weight" in tensors
        return Place(before_0_13) if is_old else Place(f"{path}.0", f"{path}.1")

    found = {
        **resnet_places("backbone.body."),
        "rpn/logits": Place("rpn.head.cls_logits"),
        "rpn/deltas": Place("rpn.head.bbox_pred"),
        "box_head/logits": Place("roi_heads.box_predictor.cls_score"),
        "box_head/deltas": Place("roi_heads.box_predictor.bbox_pred"),
        "mask_head/upsample": Place("roi_heads.mask_predictor.conv5_mask"),
        "mask_head/logits": Place("roi_heads.mask_predictor.mask_fcn_logits"),
    }
    for stage in range(4):
        for ours, kind in (("lateral", "inner"), ("output", "layer")):
            theirs = f"backbone.fpn.{kind}_blocks.{stage}"
            found[f"pyramid/{ours}{stage + 2}"] = wrapped(theirs, theirs)

    box, mask = "roi_heads.box_head", "roi_heads.mask_head"
    convs = sum(f"{box}.{n}.0.weight" in tensors for n in range(MAX_HEAD_LAYERS))
    for n in range(MAX_HEAD_LAYERS):
        old_rpn = "" if n else "rpn.head.conv"
        found[numbered("rpn/hidden", n + 1)] = wrapped(f"rpn.head.conv.{n}", old_rpn)
        found[f"mask_head/conv{n + 1}"] = wrapped(f"{mask}.{n}", f"{mask}.mask_fcn{n + 1}")
        found[f"box_head/conv{n + 1}"] = wrapped(f"{box}.{n}")
        # In v2's Sequential, a Flatten follows the convolutions, and a ReLU each dense layer.
        dense = f"fc{n + 6}" if f"{box}.fc6.weight" in tensors else convs + 1 + 2 * n
        found[f"box_head/fc{n + 1}"] = Place(f"{box}.{dense}")
    return found
