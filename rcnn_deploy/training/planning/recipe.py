"""The rules for what a network starts from, and how it learns."""

from rcnn_deploy.checkpoints.pretrained.timm_resnet import is_detr
from rcnn_deploy.core.spec.heads import MaskHeadSpec
from rcnn_deploy.core.spec.resnet import ResNetSpec
from rcnn_deploy.training.backbones import BACKBONE_SETTINGS, BackboneName
from rcnn_deploy.training.planning.plan import Plan
from rcnn_deploy.training.planning.schedule import ADAPTING_RATE
from rcnn_deploy.training.planning.thinness import NOTABLE_SHARE, Thinness
from rcnn_deploy.training.settings import BACKBONE_PARTS

# Objects that are too thin for this many cells count as thin, whatever the mask head.
USUAL_MASK_CELLS = MaskHeadSpec.model_construct().mask_size


def plan_recipe(plan: Plan, classes: int, distilling: bool) -> None:
    """classes: how many have labelled objects."""
    _plan_backbone(plan, classes, distilling)
    plan.choose(
        "These make new heads learn in fewer steps",
        muon=2.0,
        anchor_iou=0.5,
        near_boxes=48,
        graded_scores=True,
        box_width=256,
    )


def _plan_backbone(plan: Plan, classes: int, distilling: bool) -> None:
    has_detr = is_detr(plan.settings.backbone_weights)
    suits_vit = classes > 1 and plan.settings.vit_weights and plan.is_open("backbone_family")
    has_copies = has_detr and not plan.is_open("vit_weights")  # Of both, as for working offline.
    has_vit = plan.spec.backbone_family == "dinov2" or (suits_vit and has_copies)
    is_usual = plan.is_open("backbone_weights", *ResNetSpec.model_fields)
    is_usual &= _has_usual_widths(plan, "backbone")
    is_open = is_usual and plan.is_open("backbone_family", "frozen_stages")
    if is_open and distilling:
        plan.choose("A student should be fast", backbone_weights=plan.settings.backbone_weights)
        return
    if is_open and suits_vit:
        reason = f"DINOv2 tells classes apart better than a ResNet, and there are {classes:,}"
        plan.choose(reason, **BACKBONE_SETTINGS["dinov2"])
    elif is_open:
        reason = "A ResNet-50 that learnt on COCO is as good as DINOv2 for one class, and faster"
        plan.choose(reason, **BACKBONE_SETTINGS["resnet50"])
    elif has_detr or (has_vit and is_usual):
        name: BackboneName = "dinov2" if has_vit else "resnet50"
        reason = "DINOv2, beside a ResNet-50" if has_vit else "A ResNet-50"
        plan.choose(f"{reason} that learnt on COCO", **BACKBONE_SETTINGS[name])
    elif not has_vit:
        return
    if plan.settings.frozen_stages:  # It is 0 for random weights.
        plan.choose("The time goes to the new heads", frozen_stages=BACKBONE_PARTS)
    if has_vit and plan.settings.vit_weights and plan.settings.frozen_stages < BACKBONE_PARTS:
        plan.choose("A transformer forgets at the full rate", backbone_rate=ADAPTING_RATE)


def plan_fine_tuning(plan: Plan, thinness: Thinness) -> None:
    """What the rules for a new network say, as far as a checkpoint's weights allow."""
    spec = plan.spec
    if spec.backbone_family == "dinov2":
        plan.choose("A transformer forgets at the full rate", frozen_stages=BACKBONE_PARTS)
    if spec.masks and spec.follows_masks and _are_thin(thinness):
        reason = "A thin object's mask says little of its box or its score"
        plan.choose(reason, mask_box_share=0, mask_score_power=0)


def _are_thin(thinness: Thinness) -> bool:
    """Whether many masks are all rim, and so can't correct their objects."""
    return thinness.thin_share(USUAL_MASK_CELLS) >= NOTABLE_SHARE


def plan_masks(plan: Plan, thinness: Thinness) -> None:
    spec = plan.spec
    if not spec.masks:
        return
    if (share := thinness.thin_share(spec.mask_cells)) >= NOTABLE_SHARE:
        reason = f"{share:.0%} of the objects are too thin for a mask of {spec.mask_cells} cells"
        plan.choose(reason, mask_pool=2 * spec.mask_pool)
    if share >= NOTABLE_SHARE or _are_thin(thinness):
        return
    if plan.is_open(*MaskHeadSpec.model_fields) and _has_usual_widths(plan, "mask_head"):
        plan.choose(
            "This mask head draws finer outlines, with less work",
            mask_width=64,
            mask_convs=3,
            mask_context_convs=3,
            mask_detail_convs=2,
            mask_upsample_width=32,
            mask_upsamples=2,
        )
    plan.choose(
        "Each mask corrects its own box and score",
        mask_margin=0.1,
        mask_box_share=0.8,
        mask_score_power=3,
    )


def _has_usual_widths(plan: Plan, stage: str) -> bool:
    return not any(name.startswith(f"{stage}/") for name in plan.spec.layer_widths)
