"""torchvision's variants, from its own blocks and heads at an eighth of the width or less."""

from __future__ import annotations

from typing import Any

from torch import nn
from torchvision.models import resnet
from torchvision.models.detection import FasterRCNN, MaskRCNN
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import (
    FastRCNNConvFCHead,
    FastRCNNPredictor,
    TwoMLPHead,
)
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import FrozenBatchNorm2d

from benchmarks.frameworks.in_torchvision import Judge

STEM, PYRAMID, BOX, MASK, CLASSES = 8, 16, 48, 12, 3
_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
COMMON = {
    "depth": 50,
    "v2": False,
    "masks": True,
    "groups": 1,
    "width_per_group": 64,
    "eps": 1e-5,
    "min_size": 470,
    "max_size": 1333,
    "rpn_pre_nms_top_n_test": 24,
    "rpn_post_nms_top_n_test": 80,
    "box_detections_per_img": 8,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "mask_v1": {},
    "mask_v1_eps0": {"eps": 0.0},
    "mask_v1_shrunk": {"min_size": 333, "max_size": 371},
    "mask_v2": {"v2": True},
    "faster_v1": {"masks": False},
    "faster_v2": {"masks": False, "v2": True},
    "resnet18": {"depth": 18},
    "resnet34": {"depth": 34},
    "resnet101": {"depth": 101},
    "resnext50": {"groups": 4, "width_per_group": 32},
}


def build(settings: dict[str, Any]) -> tuple[Judge, None]:
    options = {k: v for k, v in settings.items() if k.startswith(("min_", "max_", "rpn_", "box_"))}
    norm = nn.BatchNorm2d if settings["v2"] else None
    body = _resnet(settings)
    widths = [body.inplanes >> shift for shift in (3, 2, 1, 0)]
    layers = {f"layer{n + 1}": str(n) for n in range(4)}
    backbone = BackboneWithFPN(body, layers, widths, PYRAMID, norm_layer=norm)
    options["rpn_head"] = RPNHead(PYRAMID, 3, conv_depth=2 if norm else 1)
    options["box_head"] = (
        FastRCNNConvFCHead((PYRAMID, 7, 7), [PYRAMID] * 4, [BOX], norm)
        if norm
        else TwoMLPHead(PYRAMID * 7 * 7, BOX)
    )
    options["box_predictor"] = FastRCNNPredictor(BOX, 1 + CLASSES)
    if settings["masks"]:
        options["mask_head"] = MaskRCNNHeads(PYRAMID, [MASK] * 4, 1, norm)
        options["mask_predictor"] = MaskRCNNPredictor(MASK, MASK, 1 + CLASSES)
    return Judge((MaskRCNN if settings["masks"] else FasterRCNN)(backbone, **options)), None


def _resnet(settings: dict[str, Any]) -> resnet.ResNet:
    """The class has no argument for its width, so its layers are made again by its own method."""

    def norm(width: int) -> nn.Module:
        return (nn.BatchNorm2d if settings["v2"] else FrozenBatchNorm2d)(width, settings["eps"])

    block = resnet.BasicBlock if settings["depth"] < 50 else resnet.Bottleneck
    body = resnet.ResNet(resnet.BasicBlock, [1] * 4, norm_layer=norm)
    body.conv1, body.bn1 = nn.Conv2d(3, STEM, 7, 2, 3, bias=False), norm(STEM)
    body.inplanes, body.groups = STEM, settings["groups"]
    body.base_width = settings["width_per_group"]
    for stage, count in enumerate(_BLOCKS[settings["depth"]]):
        layer = body._make_layer(block, STEM << stage, count, stride=2 if stage else 1)
        setattr(body, f"layer{stage + 1}", layer)
    return body
