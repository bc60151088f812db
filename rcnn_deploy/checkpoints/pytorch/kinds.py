"""What a state dict is, if it is a model that we don't compute."""

from __future__ import annotations

import re
from collections.abc import Collection

from rcnn_deploy.core.errors import InputError, listing

SUPPORTED = (
    "Mask, Faster and Cascade R-CNN with an FPN on a ResNet or ResNeXt, from torchvision, "
    "Detectron2 or MMDetection, or on MMDetection's Swin, can be imported."
)
# The first that any key matches names the model.
_UNSUPPORTED = {
    r"(bbox_head\.(\d\.)?fc_cls|mask_head\.(\d\.)?conv_logits)\.": "a model of MMDetection 1.x",
    r"bbox_head\.": "a one-stage detector, such as RetinaNet, YOLO, RTMDet or DETR",
    r"roi_head\.(semantic_head|mask_head\.\d\.conv_res)": "a Hybrid Task Cascade or SCNet",
    r"roi_head\.mask_iou_head\.": "a Mask Scoring R-CNN",
    r"roi_heads\.box\.": "a maskrcnn-benchmark model",
    r"(conv_rpn|rpn_cls_logits)\w*_w$": "a model of the first Detectron, for Caffe2",
    r"backbone\.(net|simfp_\d|blocks\.\d+\.attn)\.": "a ViT (ViTDet) model",
    r"backbone\.\w+\.patch_embed": "a model on MViT, or on a Swin that is not MMDetection's",
    r"backbone\.(body\.)?0\.0\.": "a model on MobileNet or a backbone like it",
    r"backbone\.bottom_up\.s1\.": "a model on RegNet",
    # A classifier's head is one layer.
    r"head\.(?!(fc\.)?(weight|bias)$)": "a one-stage detector, such as RetinaNet, FCOS or SSD",
    r"roi_heads?\..*\b(point_head|coarse_head)": "a PointRend model",
    r"roi_heads\.keypoint_": "a Keypoint R-CNN",
    r"roi_heads\.densepose_": "a DensePose model",
    r"sem_seg_head\.|semantic_head\.": "a panoptic or semantic segmentation model",
    r"roi_heads\.res5\.|roi_head\.shared_head\.": "a C4 model, which has no FPN",
    r"backbone\.res5\.": "a DC5 model, which has no FPN",
    r"backbone\.fpn\.extra_blocks\.": "a model whose FPN has learnt P6 and P7 levels",
}
_BACKBONE = r"(.*\.)?((layer1\.0\.conv1|res2\.0\.conv1|patch_embed\.\w+)\.weight|res2_0_branch2a_w)"


def refuse_unsupported(keys: Collection[str], source: object) -> None:
    for pattern, kind in _UNSUPPORTED.items():
        if key := next(filter(re.compile(pattern).match, keys), None):
            raise InputError(f"{source} is {kind}: it has {key}. Only {SUPPORTED}")


def unknown_model(keys: Collection[str], source: object) -> InputError:
    """For a state dict with no RPN that we know."""
    if any(key.startswith(("roi_heads.", "roi_head.")) for key in keys):
        kind = "has no RPN, as in a Fast R-CNN"
    elif any(re.fullmatch(_BACKBONE, key) for key in keys) and not any("rpn" in k for k in keys):
        kind = "is a bare backbone, such as the ImageNet weights that training starts from"
    else:
        kind = f"is not a model that we know: it holds {listing(keys, 3)}"
    return InputError(f"{source} {kind}. Only {SUPPORTED}")
