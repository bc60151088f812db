"""MMDetection 2's variants."""

from __future__ import annotations

from typing import Any

from benchmarks.frameworks import in_mmdetection2
from benchmarks.frameworks.mmdetection import narrow
from benchmarks.frameworks.mmdetection.narrow import COMMON, SAVED, SHRUNK, SWIN

__all__ = ["COMMON", "VARIANTS", "build"]
_CAFFE = {"mean": [103.53, 116.28, 123.675], "std": [1, 1, 1], "to_rgb": False}
VARIANTS: dict[str, dict[str, Any]] = {
    "mask_r18_saved": {"base": "mask_rcnn_r50_fpn_1x_coco", **SAVED, **SHRUNK},
    "cascade_caffe_deformable_black": {
        "base": "cascade_mask_rcnn_r50_caffe_fpn_1x_coco",
        "model.backbone.dcn": {"type": "DCN", "deform_groups": 2},
        "model.backbone.stage_with_dcn": (False, False, True, False),
        "data.test.pipeline.1.transforms": [
            {"type": "Resize", "keep_ratio": True},
            {"type": "RandomFlip"},
            {"type": "Pad", "size_divisor": 32},
            {"type": "Normalize", **_CAFFE},
            {"type": "ImageToTensor", "keys": ["img"]},
            {"type": "Collect", "keys": ["img"]},
        ],
    },
    "swin_window_4_saved": {
        "base": "mask_rcnn_swin-t-p4-w7_fpn_1x_coco",
        **SWIN,
        **SHRUNK,
        "model.backbone.embed_dims": 4,
        "model.backbone.num_heads": [1, 1, 2, 4],
        "model.backbone.window_size": 4,
        "model.backbone.mlp_ratio": 1.5,
    },
}


def build(settings: dict[str, Any]) -> tuple[Any, None]:
    return narrow.build(in_mmdetection2, settings), None
