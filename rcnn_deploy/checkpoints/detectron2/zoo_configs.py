"""What the configs of Detectron2's model zoo set, of the keys that we read, by their names."""

from __future__ import annotations

import re
from typing import Any

from rcnn_deploy.checkpoints.pytorch.kinds import SUPPORTED
from rcnn_deploy.core.errors import InputError

FPN_BASE: dict[str, Any] = {
    "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
    "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256], [512]],
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 1000,
    "DATASETS.TRAIN": ["coco_2017_train"],
}
_NAME = re.compile(
    r"(?P<scratch>scratch_)?(mask|faster)_rcnn_(R_50|R_101|X_101_32x8d)_FPN"
    r"(_noaug)?(?P<schedule>_[139]x)?(_gn|_syncbn|_cls_agnostic|_giou)?"
)
_UNSUPPORTED = {
    "C4": "C4",
    "DC5|DilatedC5": "DC5",
    "cascade": "Cascade R-CNN",
    "dconv": "deformable convolution",
    "keypoint": "Keypoint R-CNN",
    "panoptic": "panoptic",
    "pointrend": "PointRend",
    "retinanet": "RetinaNet",
}
_NORMS = [f"MODEL.{part}.NORM" for part in ("RESNETS", "FPN", "ROI_BOX_HEAD", "ROI_MASK_HEAD")]
_STRIDE_IN_3X3 = {"MODEL.RESNETS.STRIDE_IN_1X1": False}
_DEVIATION = {"MODEL.PIXEL_STD": [57.375, 57.12, 58.395]}


def zoo_config(path: str) -> dict[str, Any] | None:
    """path: as `_BASE_` or model_zoo.get_config_file has it, or a ready model's name."""
    *_, folder, name = ["", *re.split(r"[/\\]", path.removesuffix(".yaml"))]
    if name == "Base-RCNN-FPN":
        return dict(FPN_BASE)
    if not (parts := _NAME.fullmatch(name)):
        for pattern, kind in _UNSUPPORTED.items():
            if re.search(rf"(^|[-_])({pattern})([-_]|$)", name, re.IGNORECASE):
                raise InputError(f"{path} is a {kind} config. Only {SUPPORTED}")
        return None
    values = FPN_BASE | {"MODEL.RESNETS.DEPTH": 101 if "_101_" in name else 50}
    if "_X_" in name:
        values |= {"MODEL.RESNETS.NUM_GROUPS": 32} | _STRIDE_IN_3X3 | _DEVIATION
    if name.endswith("_gn"):
        values |= dict.fromkeys(_NORMS, "GN") | _STRIDE_IN_3X3
    if name.endswith("_syncbn"):
        values |= dict.fromkeys(_NORMS, "SyncBN")
    if parts["scratch"] and parts["schedule"] == "_9x":
        values |= _STRIDE_IN_3X3 | _DEVIATION
    if "_noaug" in name:
        for head in ("BOX", "MASK") if "mask" in name else ("BOX",):
            values[f"MODEL.ROI_{head}_HEAD.POOLER_TYPE"] = "ROIAlign"
            values[f"MODEL.ROI_{head}_HEAD.POOLER_SAMPLING_RATIO"] = 2
    if folder.startswith("LVIS"):
        values |= {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 1e-4, "TEST.DETECTIONS_PER_IMAGE": 300}
    if name == "mask_rcnn_R_50_FPN":  # Cityscapes'
        values |= {"INPUT.MIN_SIZE_TEST": 1024, "INPUT.MAX_SIZE_TEST": 2048}
    return values
