"""Detectron2's variants: one of the zoo's configs, made narrow."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from torchvision.ops import deform_conv2d

from benchmarks.frameworks.in_detectron2 import Judge, zoo_config


def _widths(stem: int, pyramid: int, head: int) -> dict[str, int]:
    return {
        "MODEL.RESNETS.STEM_OUT_CHANNELS": stem,
        "MODEL.RESNETS.WIDTH_PER_GROUP": stem,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 4 * stem,
        "MODEL.FPN.OUT_CHANNELS": pyramid,
        "MODEL.ROI_BOX_HEAD.CONV_DIM": head,
        "MODEL.ROI_MASK_HEAD.CONV_DIM": head,
    }


def _pooler(kind: str, samples: int) -> dict[str, Any]:
    values = {"POOLER_TYPE": kind, "POOLER_SAMPLING_RATIO": samples}
    heads = ("ROI_BOX_HEAD", "ROI_MASK_HEAD")
    return {f"MODEL.{head}.{key}": value for head in heads for key, value in values.items()}


COMMON = {
    "base": "mask_rcnn_R_50_FPN_3x",
    **_widths(8, 16, 12),
    "MODEL.ROI_BOX_HEAD.FC_DIM": 48,
    "MODEL.ROI_HEADS.NUM_CLASSES": 3,
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 24,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 80,
    "INPUT.MIN_SIZE_TEST": 470,
    "TEST.DETECTIONS_PER_IMAGE": 8,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "mask_r50": {},
    "mask_r50_shrunk": {"INPUT.MIN_SIZE_TEST": 333, "INPUT.MAX_SIZE_TEST": 371},
    "faster_r50": {"base": "faster_rcnn_R_50_FPN_3x"},
    "r101": {"base": "mask_rcnn_R_101_FPN_3x"},
    "resnext101": {
        "base": "mask_rcnn_X_101_32x8d_FPN_3x",
        "MODEL.RESNETS.NUM_GROUPS": 4,
        "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
    },
    "stride_in_3x3_rgb": {
        "MODEL.RESNETS.STRIDE_IN_1X1": False,
        "INPUT.FORMAT": "RGB",
        "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
        "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
    },
    "sync_norm": {"base": "mask_rcnn_R_50_FPN_3x_syncbn"},
    # Group norm always has 32 groups.
    "group_norm": {"base": "mask_rcnn_R_50_FPN_3x_gn", **_widths(32, 64, 64)},
    "conv_box_head": {
        "MODEL.ROI_BOX_HEAD.NUM_CONV": 2,
        "MODEL.ROI_BOX_HEAD.NUM_FC": 1,
        "MODEL.RPN.CONV_DIMS": [-1, -1],
    },
    "class_agnostic": {"base": "mask_rcnn_R_50_FPN_1x_cls_agnostic"},
    "unaligned_2_samples": _pooler("ROIAlign", 2),
    "unaligned_adaptive": _pooler("ROIAlign", 0),
    "aligned_2_samples": _pooler("ROIAlignV2", 2),
    "cascade_deformable": {
        "base": "cascade_mask_rcnn_R_50_FPN_3x",
        "MODEL.RESNETS.DEFORM_ON_PER_STAGE": [False, False, True, True],
    },
    "modulated": {
        "base": "mask_rcnn_R_50_FPN_3x_dconv_c3-c5",
        "MODEL.RESNETS.STRIDE_IN_1X1": False,
        "MODEL.RESNETS.DEFORM_MODULATED": True,
        "MODEL.RESNETS.DEFORM_NUM_GROUPS": 2,
    },
}


def _modulated(x: Any, offset: Any, mask: Any, weight: Any, *others: Any) -> Any:
    """Detectron2 has this only for CUDA. For the plain kind, it too calls torchvision on a CPU."""
    return deform_conv2d(x, offset, weight, *others[:4], mask=mask)


def build(settings: dict[str, Any]) -> tuple[Judge, str]:
    import_module("detectron2.layers.deform_conv").modulated_deform_conv = _modulated
    changes = dict(settings)
    config = zoo_config(changes.pop("base"), changes)
    return Judge(config), config.dump()
