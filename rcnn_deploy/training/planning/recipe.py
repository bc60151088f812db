"""The rules for what a new network starts from, and how it learns."""

from rcnn_deploy.checkpoints.timm_resnet import DETR, is_detr
from rcnn_deploy.core.spec.resnet import ResNetSpec
from rcnn_deploy.training.planning.plan import Plan
from rcnn_deploy.training.settings import BACKBONE_PARTS

BACKBONE_KEYS = ("backbone_family", "layer_widths", *ResNetSpec.model_fields)


def plan_recipe(plan: Plan, distilling: bool) -> None:
    is_open = plan.is_open("backbone_weights", "frozen_stages", *BACKBONE_KEYS)
    if is_open and distilling:
        plan.choose("A student should be fast", backbone_weights=plan.settings.backbone_weights)
    elif is_open or is_detr(plan.settings.backbone_weights):
        plan.choose(
            "A ResNet-50 that learnt on COCO",
            backbone_weights=DETR,
            block="bottleneck",
            stage_blocks=[3, 4, 6, 3],
        )
        plan.choose("The time goes to the new heads", frozen_stages=BACKBONE_PARTS)
    plan.choose(
        "These make new heads learn in fewer steps",
        muon=2.0,
        anchor_iou=0.5,
        near_boxes=48,
        graded_scores=True,
        box_width=256,
    )
