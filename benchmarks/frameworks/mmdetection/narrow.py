"""One of the packaged configs, made narrow."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from benchmarks.frameworks.mmdetection.parts import set_everywhere

COMMON = {
    "model.backbone.base_channels": 8,
    "model.neck.out_channels": 16,
    "model.test_cfg.rpn.nms_pre": 24,
    "model.test_cfg.rpn.max_per_img": 80,
    "model.test_cfg.rcnn.max_per_img": 8,
    "sides": (470, 1333),
}
SHRUNK = {"sides": (371, 333)}
RESNEXT = {
    "model.backbone.type": "ResNeXt",
    "model.backbone.groups": 4,
    "model.backbone.base_width": 4,
}
# Small enough that the file which MMDetection saves can be kept.
SAVED = {"model.backbone.depth": 18, "model.backbone.base_channels": 4}
SWIN = {
    "model.backbone.embed_dims": 8,
    "model.backbone.depths": [2, 2, 3, 2],
    "model.backbone.num_heads": [1, 2, 4, 8],
}
_HEADS = {
    **dict.fromkeys(("in_channels", "feat_channels", "out_channels"), 16),
    **{"fc_out_channels": 24, "conv_out_channels": 12, "num_classes": 3},
}


def build(framework: ModuleType, settings: dict[str, Any]) -> Any:
    """settings: changes by their dotted names, and under `everywhere` those for any part."""
    changes = dict(settings)
    config, sides = framework.zoo_config(changes.pop("base")), changes.pop("sides")
    everywhere = changes.pop("everywhere", {})
    set_everywhere([config.model.rpn_head, config.model.roi_head], **_HEADS)
    if is_swin := config.model.backbone.type == "SwinTransformer":
        del changes["model.backbone.base_channels"]
    config.merge_from_dict(changes)
    set_everywhere(config._cfg_dict, scale=sides, img_scale=sides, **everywhere)
    backbone = config.model.backbone
    if is_swin:
        width = backbone.embed_dims
    else:
        width = backbone.base_channels * (4 if backbone.depth >= 50 else 1)
    config.model.neck.in_channels = [width << stage for stage in range(4)]
    return framework.Judge(config)
