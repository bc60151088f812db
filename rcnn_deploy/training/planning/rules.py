"""The rules that make a plan. Each reads what the user and the rules before it have set."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.stages import MAX_SIDE
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.training.planning.cost import Hardware
from rcnn_deploy.training.planning.plan import Plan
from rcnn_deploy.training.planning.recipe import plan_recipe
from rcnn_deploy.training.planning.scale import (
    object_boxes,
    object_sides,
    photo_scales,
    seen_size,
    tile_side,
)
from rcnn_deploy.training.planning.schedule import plan_schedule
from rcnn_deploy.training.settings import TrainSettings

# In canvas pixels, an object's size is the side of a square with its box's area. Three objects in
# four should reach the first. Photos are enlarged past their own pixels only to reach the second.
WANTED_SIZE, LEAST_SIZE = 28, 16
MOST_ENLARGED, LEAST_CHANGE = 2, 1.15
USUAL_SHAPE = 1.4  # A photo's long side over its short one.
# A photo whose long side would pass this on the canvas runs in tiles.
LARGEST_WHOLE, TILE_CANVAS = 1344, 768
CPU_CROP, GPU_CROP = 384, 768
# Crops cut large objects, and teach less than whole photos. They pay only past this many a photo.
MOST_CROPS_WHOLE = 4
# An anchor's side is from the least to the usual number of its level's strides.
LEAST_STRIDES, USUAL_STRIDES = 3, 8
MOST_DETECTIONS = 1000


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
    plan, train = Plan(settings, spec, requested), data[0]
    if not fine_tuning:
        plan_recipe(plan, distilling)
    _plan_scale(plan, train)
    _plan_crops(plan, train, hardware)
    if not fine_tuning:  # A checkpoint's RPN was trained to its own.
        _plan_anchors(plan, object_sides(plan.spec, train))
    _plan_caps(plan, train)
    _plan_samples(plan, train)
    plan_schedule(plan, *data, hardware)
    return plan


def _plan_scale(plan: Plan, train: Dataset) -> None:
    if not plan.is_open("short_side", "long_side", "min_scale", "shrink", "canvas"):
        _plan_other_side(plan)
        return
    whole, tile = plan.spec.replace(tile=0), plan.spec.tile
    small = np.quantile(np.sqrt(object_sides(whole, train).prod(1)), 0.25)
    # Of the photo that the median object is in, since photos may differ greatly in size.
    counts = [len(object_boxes(sample)) for sample in train.samples]
    scale, longest = (
        np.median(np.repeat(values, counts))
        for values in (
            photo_scales(whole, train),
            [max(seen_size(whole, s)) for s in train.samples],
        )
    )
    most = np.clip(LEAST_SIZE * scale / small, 1, MOST_ENLARGED)
    factor = min(WANTED_SIZE / small, most / scale)
    if not tile and not plan.is_open("tile"):
        factor = min(factor, LARGEST_WHOLE / longest)
    factor = factor if factor > LEAST_CHANGE else 1.0
    reason = (
        f"Three objects in four are then over {small * factor:.0f} px, "
        f"at {scale * factor:.0%} of the photos' size"
    )
    sides = {key: getattr(whole, key) for key in ("short_side", "long_side")}
    if tile:
        plan.choose(reason, **dict.fromkeys(sides, _canvas_side(tile * scale * factor)))
    elif factor > 1 and longest * factor > LARGEST_WHOLE + 1:
        plan.choose(reason, **dict.fromkeys(sides, TILE_CANVAS))
        reason = f"A whole photo would be {longest * factor:,.0f} px long at that scale"
        plan.choose(reason, tile=round(TILE_CANVAS / (scale * factor)))
    elif factor > 1:
        plan.choose(
            reason, **{key: side and _canvas_side(side * factor) for key, side in sides.items()}
        )
    else:
        plan.choose(reason, **sides)


def _plan_other_side(plan: Plan) -> None:
    """One side set alone would otherwise be overruled by the other's default."""
    short, long = plan.spec.short_side, plan.spec.long_side
    if plan.is_open("long_side") and not plan.is_open("short_side") and long < USUAL_SHAPE * short:
        plan.choose(
            "Leaves room for short_side", long_side=long and _canvas_side(USUAL_SHAPE * short)
        )
    elif plan.is_open("short_side") and not plan.is_open("long_side") and 0 < short < long:
        plan.choose("Lets a photo fill long_side", short_side=long)


def _canvas_side(pixels: float) -> int:
    return int(np.clip(32 * round(pixels / 32), 32, MAX_SIDE))


def _plan_crops(plan: Plan, train: Dataset, hardware: Hardware) -> None:
    side = GPU_CROP if hardware.gpu else CPU_CROP
    views = np.median([math.prod(seen_size(plan.spec, s)) for s in train.samples]) / side**2
    if views > MOST_CROPS_WHOLE:
        plan.choose(f"A step on a whole photo would cost {views:,.1f} times as much", crop=side)
    else:
        plan.choose("The photos are small enough to train on whole", crop=0)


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
    spec, most = plan.spec, 0
    for sample in train.samples:
        boxes = object_boxes(sample)
        tiles = (boxes[:, :2] + boxes[:, 2:]) // (2 * (tile_side(spec, sample) or math.inf))
        most = max([most, *Counter(map(tuple, tiles.tolist())).values()])
    reason = f"The fullest {'tile' if spec.tile else 'photo'} has {most:,} objects"
    # Twice as many, since doubtful objects take places too.
    wanted = min(50 * math.ceil(2 * most / 50), MOST_DETECTIONS)
    plan.choose(reason, max_detections=max(spec.max_detections, wanted))
    proposals = max(spec.proposals, 3 * wanted)
    before_nms = max(spec.pre_nms_proposals, 15 * wanted)
    plan.choose(reason, proposals=proposals, pre_nms_proposals=before_nms)


def _plan_samples(plan: Plan, train: Dataset) -> None:
    settings, counts = plan.settings, []
    for sample in train.samples:
        share = settings.crop**2 / math.prod(seen_size(plan.spec, sample))
        counts.append(len(object_boxes(sample)) * min(share or 1, 1))
    objects = np.mean(counts)
    scale = np.clip(round(objects / 4) / 2, 1, 4)
    plan.choose(
        f"A step sees {objects:,.1f} objects in an image",
        rpn_samples=round(settings.rpn_samples * scale),
        roi_samples=round(settings.roi_samples * scale),
        mask_samples=round(settings.mask_samples * math.sqrt(scale)),
    )
