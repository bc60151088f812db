"""Every config that MMDetection ships, as it reads it, and what the R-CNNs among them compute."""

from __future__ import annotations

import copy
import json
from contextlib import ExitStack
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.frameworks.mmdetection.parts import CONFIGS
from benchmarks.frameworks.recording import each_stage

DETECTORS = ("MaskRCNN", "FasterRCNN", "CascadeRCNN")
# Its shape tells the sizes apart, and its colour the channels.
PICTURE = np.full((30, 47, 3), (200, 90, 10), np.uint8)
_INITIALISERS = ("kaiming_uniform_", "kaiming_normal_", "uniform_", "normal_")


def survey(framework: ModuleType) -> dict[str, Any]:
    """The R-CNNs' configs and those with no model, by their paths, and those that fail to load."""
    configs, broken, built = {}, [], {}
    for path in sorted(CONFIGS.rglob("*.py")):
        name = str(path.relative_to(CONFIGS).with_suffix(""))
        try:
            config = framework.Config.fromfile(str(path), import_custom_modules=False)
        except (OSError, ImportError):  # A base or another package is missing.
            broken.append(name)
            continue
        tree = json.loads(json.dumps(config._cfg_dict, default=repr))
        model = tree.get("model", {})
        if model.get("type") in DETECTORS:
            configs[name] = {"tree": tree}
            if _may_be_read(model) and not name.startswith("_base_"):
                key = json.dumps(model)
                built[key] = built.get(key) or _network(framework, config)
                configs[name] |= {"facts": built[key] | _canvas(framework, config)}
        elif name.startswith(("_base_", "common")) and not model:
            configs[name] = {"tree": tree}
    return {"folder": str(CONFIGS), "configs": configs, "broken": broken}


def _may_be_read(model: dict[str, Any]) -> bool:
    """Others need packages that are not installed, and would take long to build."""
    neck = model.get("neck")
    is_plain = isinstance(neck, dict) and neck["type"] == "FPN" and "bbox_head" not in model
    is_plain &= model["rpn_head"]["type"] == "RPNHead"
    return is_plain and model["backbone"]["type"] in ("ResNet", "ResNeXt", "SwinTransformer")


def _network(framework: ModuleType, config: Any) -> dict[str, Any]:
    """Read from the modules that MMDetection builds, and not from the config."""
    with ExitStack() as patches:
        for name in _INITIALISERS:  # Weights that are never touched take no time or memory.
            patches.enter_context(mock.patch.object(torch.nn.init, name))
        # mmcv's synchronised norm asks this of a group of processes that is not there.
        patches.enter_context(mock.patch("torch.distributed.get_world_size", return_value=1))
        model = framework.build(copy.deepcopy(config))
    rpn, heads = model.rpn_head, model.roi_head
    facts = {
        "shapes": {key: list(tensor.shape) for key, tensor in model.state_dict().items()},
        **_backbone(model.backbone),
        "anchors": [level.tolist() for level in rpn.prior_generator.base_anchors],
        "rpn_delta_scale": rpn.bbox_coder.stds,
        "delta_scales": [getattr(h.bbox_coder, "stds", None) for h in each_stage(heads.bbox_head)],
        "pre_nms_proposals": rpn.test_cfg.nms_pre,
        "proposals": rpn.test_cfg.max_per_img,
        "proposal_nms": rpn.test_cfg.nms.iou_threshold,
        "score_threshold": heads.test_cfg.score_thr,
        "detection_nms": heads.test_cfg.nms.iou_threshold,
        "max_detections": heads.test_cfg.max_per_img,
    }
    for head in ("bbox", "mask") if heads.with_mask else ("bbox",):
        pooler = each_stage(getattr(heads, f"{head}_roi_extractor"))[-1].roi_layers[0]
        ours = head.replace("bbox", "box")
        facts |= {f"{ours}_pool": pooler.output_size[0]}
        facts |= {f"{ours}_bin_samples": pooler.sampling_ratio}
    return facts


def _backbone(backbone: torch.nn.Module) -> dict[str, Any]:
    if hasattr(backbone, "layer2"):
        return {"first_stride": backbone.layer2[0].conv1.stride[0]}
    return {"layer_norm_epsilon": backbone.norm0.eps}


def _canvas(framework: ModuleType, config: Any) -> dict[str, Any]:
    canvas = framework.canvas_of(copy.deepcopy(config), PICTURE)
    return {
        "picture": {"size": PICTURE.shape[:2], "colour": PICTURE[0, 0].tolist()},
        "canvas_size": canvas.shape[1:],
        "canvas_colour": canvas[:, 0, 0].tolist(),
    }
