"""The rules that make a plan. Each reads what the user and the rules before it have set."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.model import MAX_POOLED_VALUES, gathered_values
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.training.planning.cautions import cautions
from rcnn_deploy.training.planning.cost import Hardware
from rcnn_deploy.training.planning.plan import Plan
from rcnn_deploy.training.planning.recipe import plan_fine_tuning, plan_masks, plan_recipe
from rcnn_deploy.training.planning.scale import (
    most_objects,
    object_counts,
    object_sides,
    photo_scales,
    seen_size,
    step_pixels,
    tile_side,
)
from rcnn_deploy.training.planning.schedule import minutes_needed, plan_schedule
from rcnn_deploy.training.planning.sizing import (
    LEAST_CHANGE,
    SIZE_KEYS,
    least_checkpoint_scale,
    plan_size,
)
from rcnn_deploy.training.planning.thinness import Thinness
from rcnn_deploy.training.settings import TrainSettings

# If too little of the schedule fits the time, these limits on enlarging photos are tried in turn.
THRIFTY_SCALES = (2, 1.5, 1)
CPU_CROP, GPU_CROP = 384, 768
# Crops cut large objects, and teach less than whole photos. They pay only past this many a photo.
MOST_CROPS_WHOLE = 4
# An anchor's side is from the least to the usual number of its level's strides.
LEAST_STRIDES, USUAL_STRIDES = 3, 8
# `max_detections` passes the first only for a photo that can't be tiled. No spec allows more than
# the second.
USUAL_DETECTIONS, MOST_DETECTIONS = 1000, 5000


def make_plan(
    settings: TrainSettings,
    spec: ModelSpec,
    requested: Mapping[str, Any],
    data: tuple[Dataset, Dataset],
    hardware: Hardware,
    fine_tuning: bool = False,
    distilling: bool = False,
) -> Plan:
    """`data` is (training, validation). Of the second, only the size counts, for the time."""
    train, thinness = data[0], Thinness.measure(data[0])

    def planned(most_scale: float) -> Plan:
        plan = Plan(settings, spec, requested)
        if fine_tuning:
            plan_fine_tuning(plan, thinness)
        else:
            plan_recipe(plan, len(train.used_classes), distilling)
        plan_size(plan, train, thinness, most_scale)
        _plan_crops(plan, train, hardware)
        if not fine_tuning:  # A checkpoint's RPN and mask head were trained to its own.
            _plan_anchors(plan, object_sides(plan.spec, train))
            plan_masks(plan, thinness)
        _plan_caps(plan, train)
        _plan_samples(plan, train)
        plan_schedule(plan, *data, hardware)
        return plan

    plan = planned(math.inf)
    least = least_checkpoint_scale(spec, train) if fine_tuning else 1
    for most_scale in (max(each, least) for each in THRIFTY_SCALES if plan.is_open(*SIZE_KEYS)):
        is_enlarged = np.median(photo_scales(plan.spec, train)) > LEAST_CHANGE * most_scale
        if is_enlarged and minutes_needed(plan, train, hardware):
            plan = planned(most_scale)
    plan.cautions = list(cautions(plan, train, thinness, hardware))
    return plan


def _plan_crops(plan: Plan, train: Dataset, hardware: Hardware) -> None:
    side = GPU_CROP if hardware.gpu else CPU_CROP
    views = np.median([math.prod(seen_size(plan.spec, s)) for s in train.samples]) / side**2
    if not plan.spec.tile and views > MOST_CROPS_WHOLE and _usual_length(plan, train) > side:
        plan.choose("Most objects are longer than a crop", crop=0)
    elif views > MOST_CROPS_WHOLE:
        plan.choose(f"A step on a whole photo would cost {views:,.1f} times as much", crop=side)
    elif any(tile_side(plan.spec, sample) for sample in train.samples):
        plan.choose("The photos that run in tiles are too large for one step", crop=side)
    else:
        plan.choose("The photos are small enough to train on whole", crop=0)


def _usual_length(plan: Plan, train: Dataset) -> float:
    return float(np.median(object_sides(plan.spec, train).max(1)))


def _plan_anchors(plan: Plan, sides: np.ndarray) -> None:
    small, large = np.quantile(np.sqrt(sides.prod(1)), [0.1, 0.99])
    reason = f"Most objects are from {small:.0f} to {large:.0f} px on the canvas"
    # The levels whose usual anchors are just under the small objects, and near the large ones.
    first = int(np.clip(math.log2(small / USUAL_STRIDES) + 0.2, 2, 4))
    last = int(np.clip(math.ceil(math.log2(large / USUAL_STRIDES) - 0.3), first + 2, 6))
    if plan.is_open("rpn_levels", "anchor_sizes"):
        least = np.clip(small, LEAST_STRIDES << first, USUAL_STRIDES << first)
        growth = np.clip((large / least) ** (1 / (last - first)), 2, 2.4)
        sizes = [round(least * growth ** (level - first)) for level in range(2, 7)]
        plan.choose(reason, rpn_levels=list(range(first, last + 1)), anchor_sizes=sizes)

    shapes = np.clip(sides[:, 0] / sides[:, 1], 1 / 16, 16)
    thin, middle, wide = np.quantile(shapes, [0.05, 0.5, 0.95])
    shares = [0.05, 0.25, 0.5, 0.75, 0.95] if wide / thin > 12 else [1 / 6, 0.5, 5 / 6]
    # Anchors nearer in shape than this would match the same objects.
    apart = middle * 1.4 ** (np.arange(len(shares)) - len(shares) // 2)
    ratios = np.quantile(shapes, shares)
    ratios = np.where(apart < middle, np.minimum(ratios, apart), np.maximum(ratios, apart))
    reason = f"Most objects are from {thin:.2g} to {wide:.2g} times as wide as they are high"
    plan.choose(reason, anchor_ratios=[float(f"{ratio:.2g}") for ratio in ratios])


def _plan_caps(plan: Plan, train: Dataset) -> None:
    spec, most = plan.spec, most_objects(plan.spec, train)
    reason = f"The fullest {'tile' if spec.tile else 'photo'} has {most:,} objects"
    # Twice as many, since doubtful objects take places too.
    wanted = min(50 * math.ceil(2 * most / 50), USUAL_DETECTIONS)
    wanted = max(wanted, min(50 * math.ceil(1.25 * most / 50), _room_for_detections(spec)))
    plan.choose(reason, max_detections=max(spec.max_detections, wanted))
    proposals = max(spec.proposals, 3 * wanted)
    before_nms = max(spec.pre_nms_proposals, 15 * wanted)
    plan.choose(reason, proposals=proposals, pre_nms_proposals=before_nms)


def _room_for_detections(spec: ModelSpec) -> int:
    """How many keep every array under half of what a spec may ask for."""
    one = spec.model_copy(update={"max_detections": 1, "proposals": 3})
    values = max(gathered_values(one, usually=True), spec.mask_values)
    return min(MAX_POOLED_VALUES // 2 // values, MOST_DETECTIONS)


def _plan_samples(plan: Plan, train: Dataset) -> None:
    spec, settings = plan.spec, plan.settings
    shares = [
        step_pixels(spec, settings.crop, sample) / math.prod(seen_size(spec, sample))
        for sample in train.samples
    ]
    objects = np.mean(object_counts(train) * shares)
    scale = np.clip(round(objects / 4) / 2, 1, 4)
    plan.choose(
        f"A step sees {objects:,.1f} objects in an image",
        rpn_samples=round(settings.rpn_samples * scale),
        roi_samples=round(settings.roi_samples * scale),
        mask_samples=round(settings.mask_samples * math.sqrt(scale)),
    )
