"""torchvision's Mask R-CNN on timm's ImageNet weights."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torchvision
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

VERSIONS = {"torch": torch.__version__, "torchvision": torchvision.__version__}


PROPOSALS = 1000


def mask_rcnn(resnet: str, classes: int, imagenet: bool = True, **options: Any) -> MaskRCNN:
    """The stock architecture: frozen batch norm, a 256-wide pyramid, seeded new heads."""
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name=resnet, weights=None)
    if imagenet:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download(f"timm/{resnet}.a1_in1k", "model.safetensors"))
        backbone.body.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})
    else:  # Each random block would double the features' variance, past float16's range.
        for name, scale in backbone.body.named_buffers():
            if name.endswith("bn3.weight"):
                scale.fill_(0.1)
    return MaskRCNN(backbone, num_classes=1 + classes, **options)


def doing_a_trained_models_work(settings: dict[str, Any], imagenet: bool = True) -> MaskRCNN:
    """The same canvas, 1000 proposals through the box head, and a set number of masks."""
    model = mask_rcnn(
        "resnet50",
        len(settings["classes"]),
        imagenet,
        min_size=settings["short_side"],
        max_size=settings["long_side"],
        size_divisible=settings["long_side"],  # pads to the same square
        rpn_post_nms_top_n_test=PROPOSALS,
        box_score_thresh=0.0,
        box_detections_per_img=settings["detections"],
    ).eval()
    # Random deltas throw boxes off the image, where they are dropped before any work is done.
    for layer in (model.rpn.head.bbox_pred, model.roi_heads.box_predictor.bbox_pred):
        torch.nn.init.zeros_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    model.roi_heads.register_forward_pre_hook(_require_every_proposal)
    return model


def _require_every_proposal(_: torch.nn.Module, inputs: tuple[Any, ...]) -> None:
    if (counts := {len(boxes) for boxes in inputs[1]}) != {PROPOSALS}:
        raise SystemExit(f"The box head got {counts} proposals, not {PROPOSALS}.")


def as_tensor(photo: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(photo).permute(2, 0, 1).contiguous().float().div_(255)
