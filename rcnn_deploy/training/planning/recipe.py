"""The rules for what a new network starts from, and how it learns."""

from rcnn_deploy.checkpoints.pretrained.timm_resnet import DETR, is_detr
from rcnn_deploy.core.spec.resnet import ResNetSpec
from rcnn_deploy.training.planning.plan import Plan
from rcnn_deploy.training.settings import BACKBONE_PARTS


def plan_recipe(plan: Plan, distilling: bool) -> None:
    is_open = plan.is_open("backbone_weights", "frozen_stages", *ResNetSpec.model_fields)
    names = [layer.name for layer in plan.spec.layer_table().layers("backbone")]
    is_open &= plan.is_open("backbone_family") and plan.spec.layer_widths.keys().isdisjoint(names)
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
