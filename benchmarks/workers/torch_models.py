"""torchvision's Mask R-CNN on timm's ImageNet weights."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

VERSIONS = {"torch": torch.__version__, "torchvision": torchvision.__version__}


def mask_rcnn(resnet: str, classes: int, **options: Any) -> MaskRCNN:
    """The stock architecture: frozen batch norm, a 256-wide pyramid, seeded new heads."""
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name=resnet, weights=None)
    weights = load_file(hf_hub_download(f"timm/{resnet}.a1_in1k", "model.safetensors"))
    backbone.body.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})
    return MaskRCNN(backbone, num_classes=1 + classes, **options)


def as_tensor(photo: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(photo).permute(2, 0, 1).contiguous().float().div_(255)
