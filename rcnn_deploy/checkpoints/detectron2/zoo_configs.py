"""What the configs of Detectron2's model zoo set, of the keys that we read, by their names."""

from __future__ import annotations

import re
from typing import Any

from rcnn_deploy.checkpoints.pytorch.kinds import SUPPORTED
from rcnn_deploy.checkpoints.zoo import MODELS
from rcnn_deploy.core.errors import InputError

FPN_BASE: dict[str, Any] = {
    "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
    "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256], [512]],
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 1000,
    "DATASETS.TRAIN": ["coco_2017_train"],
}
_BASE = "Base-RCNN-FPN"
_BACKBONES = ("R_50", "R_101", "X_101_32x8d")
_COCO = ["R_50_FPN_1x", *(f"{backbone}_FPN_3x" for backbone in _BACKBONES)]
_LVIS = [f"mask_rcnn_{backbone}_FPN_1x" for backbone in _BACKBONES]
_FOLDERS = {
    "COCO-InstanceSegmentation": [f"mask_rcnn_{name}" for name in (*_COCO, "R_50_FPN_1x_giou")],
    "COCO-Detection": [f"faster_rcnn_{name}" for name in _COCO],
    "Cityscapes": ["mask_rcnn_R_50_FPN"],
    "PascalVOC-Detection": ["faster_rcnn_R_50_FPN"],
    "Detectron1-Comparisons": [f"{kind}_rcnn_R_50_FPN_noaug_1x" for kind in ("faster", "mask")],
    "Misc": [
        *(f"mask_rcnn_R_50_FPN_{end}" for end in ("1x_cls_agnostic", "3x_gn", "3x_syncbn")),
        *(f"scratch_mask_rcnn_R_50_FPN_{end}" for end in ("3x_gn", "9x_gn", "9x_syncbn")),
        *(f"mask_rcnn_R_50_FPN_{length}_dconv_c3-c5" for length in ("1x", "3x")),
        *(f"cascade_mask_rcnn_R_50_FPN_{length}" for length in ("1x", "3x")),
        "cascade_mask_rcnn_X_152_32x8d_FPN_IN5k_gn_dconv",
    ],
    **{f"LVIS{version}-InstanceSegmentation": _LVIS for version in ("v0.5", "v1", "")},
    "COCO-Keypoints": [],
    "COCO-PanopticSegmentation": [],
}
_UNSUPPORTED = {
    "C4": "C4",
    "DC5|DilatedC5": "DC5",
    "keypoint": "Keypoint R-CNN",
    "panoptic": "panoptic",
    "pointrend": "PointRend",
    "retinanet": "RetinaNet",
}
_NORMS = [f"MODEL.{part}.NORM" for part in ("RESNETS", "FPN", "ROI_BOX_HEAD", "ROI_MASK_HEAD")]
_STRIDE_IN_3X3 = {"MODEL.RESNETS.STRIDE_IN_1X1": False}
_DEVIATION = {"MODEL.PIXEL_STD": [57.375, 57.12, 58.395]}


def zoo_names_like(path: str) -> list[str]:
    """The full names of the zoo's configs that have the file name of `path`."""
    name = re.split(r"[/\\]", path)[-1].removesuffix(".yaml")
    return [f"{folder}/{name}.yaml" for folder, names in _FOLDERS.items() if name in names]


def zoo_config(path: str, is_base: bool) -> dict[str, Any] | None:
    """path: as model_zoo.get_config_file takes it, its stem, or a ready model's name.

    is_base: it is a `_BASE_`. That leads into the zoo from wherever its file was written, and the
    zoo's own files name their neighbours without a folder.
    """
    *folders, name = re.split(r"[/\\]", path.removeprefix("detectron2://").removesuffix(".yaml"))
    if is_base:
        folders = [] if name == _BASE else [part for part in folders[-1:] if part.strip(".")]
    if (ready := MODELS.get(path)) and ready.config:
        folders = ready.config.split("/")[:1]
    if "" in folders:  # It starts at the root, as "$DIR/name" does when DIR is not set.
        return None
    folder = "/".join(folders)
    if name == _BASE and not folder:
        return dict(FPN_BASE)
    # Alone and with its suffix, a name is that of a file in the current folder.
    if folder not in _FOLDERS and (folder or (path.endswith(".yaml") and not is_base)):
        return None
    if not (name in _FOLDERS[folder] if folder else zoo_names_like(name)):
        for pattern, kind in _UNSUPPORTED.items():
            if re.search(rf"(^|[-_])({pattern})([-_]|$)", name, re.IGNORECASE):
                raise InputError(f"{path} is a {kind} config. Only {SUPPORTED}")
        return None
    values = FPN_BASE | {"MODEL.RESNETS.DEPTH": 101 if "_101_" in name else 50}
    if "_X_" in name:
        values |= {"MODEL.RESNETS.NUM_GROUPS": 32} | _STRIDE_IN_3X3
        values |= {"MODEL.RESNETS.DEPTH": 152} if "_152_" in name else _DEVIATION
    if name.startswith("cascade"):
        values["MODEL.ROI_HEADS.NAME"] = "CascadeROIHeads"
    if "_dconv" in name:
        values["MODEL.RESNETS.DEFORM_ON_PER_STAGE"] = [False, True, True, True]
    if name.endswith("_gn"):
        values |= dict.fromkeys(_NORMS, "GN") | _STRIDE_IN_3X3
    if name.endswith("_syncbn"):
        values |= dict.fromkeys(_NORMS, "SyncBN")
    if "_9x_" in name:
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
