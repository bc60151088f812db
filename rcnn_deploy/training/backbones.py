"""The pretrained backbones that have a name, and the settings that each name stands for."""

from typing import Any, Literal

from rcnn_deploy.checkpoints.pretrained import DETR, RESNET18

BackboneName = Literal["resnet18", "resnet50", "dinov2"]

_RESNET50 = {"backbone_weights": DETR, "block": "bottleneck", "stage_blocks": [3, 4, 6, 3]}
# Training settings and the model's, side by side.
BACKBONE_SETTINGS: dict[BackboneName, dict[str, Any]] = {
    "resnet18": {
        "backbone_family": "resnet",
        "backbone_weights": RESNET18,
        "block": "basic",
        "stage_blocks": [2, 2, 2, 2],
    },
    "resnet50": {"backbone_family": "resnet", **_RESNET50},
    "dinov2": {"backbone_family": "dinov2", **_RESNET50},
}
