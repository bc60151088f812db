"""The parts of a config that we compute. Any other type, key or fixed value is refused by name."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rcnn_deploy.checkpoints.mmdetection.config import ADVICE
from rcnn_deploy.checkpoints.mmdetection.trees import Tree
from rcnn_deploy.checkpoints.script.values import UNKNOWN
from rcnn_deploy.core.errors import InputError

# A type may be given with the path of its class, or after its scope.
_PACKAGE = re.compile(r"^(mmdet|mmcv|mmengine|torch)\.(\w+\.)*")
_EVERYWHERE = ("type", "init_cfg", "pretrained", "train_cfg", "test_cfg", "_scope_")


@dataclass(frozen=True)
class Part:
    types: str  # separated by spaces, as `free` is
    # The keys that are read elsewhere, that the tensors settle, or that only training uses.
    free: str | None = ""  # None: all
    fixed: Mapping[str, Any] = field(default_factory=dict)  # each with its one value: the default


@dataclass(frozen=True)
class Node:
    """A dict in a config, with its place and source for messages. An absent one is empty."""

    values: Tree
    place: str
    source: str

    def __bool__(self) -> bool:
        return bool(self.values)

    @property
    def type(self) -> str:
        kind = self.get("type")
        return _PACKAGE.sub("", kind[:200]) if isinstance(kind, str) else ""

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key, default)
        if value is UNKNOWN or (isinstance(value, list) and UNKNOWN in value):
            raise InputError(
                f"{self.source}: only running it would tell the value of {self._at(key)}, and no "
                f"config is ever run. {ADVICE}"
            )
        return value

    def child(self, key: str) -> Node:
        value = self.get(key)
        if not isinstance(value, dict | None):
            raise self.refusal(key, "It must be one dict.")
        return Node(value or {}, self._at(key), self.source)

    def children(self, key: str) -> list[Node]:
        """A list of dicts, such as a Cascade's heads, or the one that stands for them all."""
        values = self.get(key)
        if not isinstance(values, list):
            return [self.child(key)] if values is not None else []
        if not all(isinstance(value, dict) for value in values) or len(values) > 100:
            raise self.refusal(key, "It must be a short list of dicts.")
        return [Node(each, f"{self._at(key)}[{n}]", self.source) for n, each in enumerate(values)]

    def checked(self, part: Part) -> Node:
        if part.types and self.type not in part.types.split():
            raise self.refusal("type", f"We compute only {', '.join(part.types.split())} there.")
        for key, only in part.fixed.items():
            if self.get(key, only) != only:
                raise self.refusal(key, f"We compute only the default, {only!r}.")
        if part.free is not None:
            known = {*_EVERYWHERE, *part.free.split(), *part.fixed}
            for key in sorted(self.values.keys() - known):
                raise self.refusal(key, f"MMDetection's own {self.type} takes no such key.")
        return self

    def refusal(self, key: str, reason: str) -> InputError:
        value = self.get(key)
        shown = [*map(_by_type, value[:10])] if isinstance(value, list) else _by_type(value)
        return InputError(
            f"{self.source} has {self._at(key)} = {reprlib.repr(shown):.120}, which can't be "
            f"imported. {reason}"
        )

    def _at(self, key: str) -> str:
        shown = "".join(filter(str.isprintable, key[:60]))
        return f"{self.place}.{shown}".lstrip(".")


def _by_type(value: Any) -> Any:
    """A part's type says more than its first few keys. A plugin has it under `cfg`."""
    if not isinstance(value, dict):
        return value
    inner = value["cfg"] if isinstance(value.get("cfg"), dict) else value
    return inner["type"] if "type" in inner else dict(value)


DETECTOR = Part(
    "MaskRCNN FasterRCNN CascadeRCNN TwoStageDetector",
    "data_preprocessor backbone neck rpn_head roi_head",
)
RESNET = Part(
    "ResNet ResNeXt",
    "depth groups base_width stem_channels base_channels style norm_cfg dcn stage_with_dcn "
    "frozen_stages norm_eval with_cp zero_init_residual",
    {
        **{"in_channels": 3, "num_stages": 4, "out_indices": [0, 1, 2, 3]},
        **{"strides": [1, 2, 2, 2], "dilations": [1, 1, 1, 1]},
        **{"deep_stem": False, "avg_down": False, "conv_cfg": None, "plugins": None},
    },
)
# Microsoft's fork says embed_dim, use_checkpoint, in_chans and ape.
SWIN = Part(
    "SwinTransformer",
    "embed_dims embed_dim depths num_heads window_size mlp_ratio qk_scale norm_cfg drop_rate "
    "attn_drop_rate drop_path_rate pretrain_img_size convert_weights frozen_stages with_cp "
    "use_checkpoint",
    {
        **{"in_channels": 3, "in_chans": 3, "patch_size": 4, "strides": [4, 2, 2, 2]},
        **{"out_indices": [0, 1, 2, 3], "qkv_bias": True, "patch_norm": True},
        **{"use_abs_pos_embed": False, "ape": False, "act_cfg": {"type": "GELU"}},
    },
)
BACKBONE = Part(f"{RESNET.types} {SWIN.types}", None)
LAYER_NORM = Part("LN LayerNorm", "eps requires_grad", {"elementwise_affine": True})
DEFORMABLE = Part(
    "DCN DCNv2", "deform_groups deformable_groups im2col_step", {"fallback_on_stride": False}
)
NORM = Part(
    "BN BN2d SyncBN MMSyncBN FrozenBN BatchNorm2d SyncBatchNorm GN GroupNorm",
    "eps num_groups requires_grad momentum stats_mode",
    {"affine": True, "track_running_stats": True},
)
NECK = Part(
    "FPN",
    "in_channels out_channels norm_cfg relu_before_extra_convs extra_convs_on_inputs",
    {
        **{"num_outs": 5, "start_level": 0, "end_level": -1, "add_extra_convs": False},
        **{"no_norm_on_lateral": False, "conv_cfg": None, "act_cfg": None},
        "upsample_cfg": {"mode": "nearest"},
    },
)
RPN = Part(
    "RPNHead",
    "in_channels feat_channels num_convs anchor_generator bbox_coder loss_cls loss_bbox "
    "reg_decoded_bbox",
    {"num_classes": 1},
)
RPN_LOSS = Part("", None, {"use_sigmoid": True})
ANCHORS = Part(
    "AnchorGenerator",
    "scales ratios base_sizes scale_major octave_base_scale scales_per_octave center_offset "
    "use_box_type",
    {"strides": [4, 8, 16, 32, 64], "centers": None},
)
CODER = Part(
    "DeltaXYWHBBoxCoder",
    "target_stds ctr_clamp use_box_type",
    {"target_means": [0, 0, 0, 0], "clip_border": True, "add_ctr_clamp": False},
)
# PISA and Dynamic R-CNN differ from the standard head only in training.
ROI_HEAD = Part(
    "StandardRoIHead CascadeRoIHead PISARoIHead DynamicRoIHead",
    "num_stages stage_loss_weights bbox_roi_extractor bbox_head mask_roi_extractor mask_head",
    {"shared_head": None},
)
EXTRACTOR = Part(
    "SingleRoIExtractor", "roi_layer out_channels finest_scale", {"featmap_strides": [4, 8, 16, 32]}
)
POOLER = Part(
    "RoIAlign",
    "output_size out_size sampling_ratio sample_num aligned use_torchvision",
    {"pool_mode": "avg"},
)
BOX_HEAD = Part(
    "Shared2FCBBoxHead Shared4Conv1FCBBoxHead ConvFCBBoxHead",
    "in_channels roi_feat_size num_classes num_shared_convs num_shared_fcs conv_out_channels "
    "fc_out_channels norm_cfg bbox_coder reg_class_agnostic reg_decoded_bbox loss_cls loss_bbox",
    {
        **{f"num_{branch}_{kind}": 0 for branch in ("cls", "reg") for kind in ("convs", "fcs")},
        **{"with_avg_pool": False, "with_cls": True, "with_reg": True, "conv_cfg": None},
        **{"cls_predictor_cfg": {"type": "Linear"}, "reg_predictor_cfg": {"type": "Linear"}},
        "predict_box_type": "hbox",
    },
)
# Whatever their arguments, these leave the scores to a softmax. Others bring their own function.
BOX_LOSS = Part("CrossEntropyLoss FocalLoss", None)
MASK_HEAD = Part(
    "FCNMaskHead",
    "in_channels roi_feat_size num_classes num_convs conv_out_channels class_agnostic norm_cfg "
    "loss_mask",
    {
        **{"conv_kernel_size": 3, "conv_cfg": None, "predictor_cfg": {"type": "Conv"}},
        "upsample_cfg": {"type": "deconv", "scale_factor": 2},
    },
)
# MMDetection passes over the keys of a test_cfg that it does not know.
RPN_TEST = Part("", None, {"nms_across_levels": False})
RCNN_TEST = Part("", None, {"mask_thr_binary": 0.5})
# Soft NMS's keys are left behind when a config changes the type back.
NMS = Part(
    "nms",
    "iou_threshold iou_thr split_thr min_score sigma method",
    {"class_agnostic": False, "offset": 0, "score_threshold": 0, "max_num": -1},
)
