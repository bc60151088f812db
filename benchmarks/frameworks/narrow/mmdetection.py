"""MMDetection 3's variants. Each tries several things at once, to keep the tests quick."""

from __future__ import annotations

from typing import Any

from benchmarks.frameworks import in_mmdetection
from benchmarks.frameworks.mmdetection import narrow
from benchmarks.frameworks.mmdetection.narrow import COMMON, RESNEXT, SAVED, SHRUNK, SWIN

__all__ = ["COMMON", "VARIANTS", "build"]
_ANCHORS, _PIPELINE = "model.rpn_head.anchor_generator", "test_dataloader.dataset.pipeline"
_SWIN_T = "mask-rcnn_swin-t-p4-w7_fpn_1x_coco"
_FOUR_CONVOLUTIONS = {
    **{"type": "ConvFCBBoxHead", "num_shared_convs": 4, "num_shared_fcs": 1},
    **{"conv_out_channels": 12, "norm_cfg": {"type": "SyncBN"}, "reg_class_agnostic": False},
}
VARIANTS: dict[str, dict[str, Any]] = {
    "mask_r50_shrunk": {"base": "mask-rcnn_r50_fpn_1x_coco", **SHRUNK},
    "faster_r18_saved": {
        "base": "faster-rcnn_r50_fpn_1x_coco",
        **SAVED,
        **SHRUNK,
        f"{_PIPELINE}.0.to_float32": True,
        f"{_ANCHORS}.scales": [6, 9],
        "model.rpn_head.num_convs": 2,
        "model.data_preprocessor.pad_size_divisor": 64,
    },
    "caffe_resnext_unaligned_pillow": {
        "base": "mask-rcnn_r50-caffe_fpn_1x_coco",
        **RESNEXT,
        **SHRUNK,
        f"{_PIPELINE}.1.backend": "pillow",
        "model.roi_head.type": "PISARoIHead",
        "model.roi_head.mask_head.class_agnostic": True,
        **{f"model.roi_head.{h}_roi_extractor.roi_layer.aligned": False for h in ("bbox", "mask")},
        "everywhere": {"reg_class_agnostic": True, "sampling_ratio": 2},
    },
    "group_norm_octaves": {
        "base": "mask-rcnn_r50_fpn_gn-all_2x_coco",
        **SHRUNK,
        "model.data_preprocessor.std": [57.375, 57.12, 58.395],
        f"{_ANCHORS}.scales": None,
        f"{_ANCHORS}.octave_base_scale": 6,
        f"{_ANCHORS}.scales_per_octave": 2,
        f"{_ANCHORS}.scale_major": False,
        f"{_ANCHORS}.center_offset": 0.5,
        **{f"model.roi_head.{head}_roi_extractor.finest_scale": 40 for head in ("bbox", "mask")},
        "everywhere": {"num_groups": 2, "min_bbox_size": 20},
    },
    "cascade_deformable": {"base": "cascade-mask-rcnn_r50-dconv-c3-c5_fpn_1x_coco"},
    "cascade_per_class_modulated_resnext": {
        "base": "cascade-mask-rcnn_r50-dconv-c3-c5_fpn_1x_coco",
        **RESNEXT,
        "model.backbone.dcn": {"type": "DCNv2", "deform_groups": 2},
        "model.backbone.stage_with_dcn": (False, True, False, True),
        "model.neck.norm_cfg": {"type": "BN"},
        "model.roi_head.mask_head.norm_cfg": {"type": "SyncBN"},
        "everywhere": {"reg_class_agnostic": False},
    },
    "swin": {"base": _SWIN_T, **SWIN},
    # Its last map is smaller than a window both ways. It has the heads of Microsoft's cascades.
    "swin_cascade_window_12_bgr": {
        "base": f"cascade-mask-rcnn_r50_fpn_1x_coco+{_SWIN_T}",
        **SWIN,
        "sides": (310, 350),
        "model.backbone.window_size": 12,
        "model.backbone.num_heads": [2, 1, 4, 2],
        "model.backbone.mlp_ratio": 3,
        "model.backbone.qk_scale": 0.2,
        "model.backbone.norm_cfg": {"type": "LN", "eps": 0.01},
        "model.data_preprocessor.bgr_to_rgb": False,
        **{
            f"model.roi_head.bbox_head.{stage}.{key}": value
            for stage in range(3)
            for key, value in _FOUR_CONVOLUTIONS.items()
        },
    },
}


def build(settings: dict[str, Any]) -> tuple[Any, None]:
    return narrow.build(in_mmdetection, settings), None
