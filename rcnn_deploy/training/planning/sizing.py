"""The rules for the scale at which photos are seen, and for tiles."""

import math

import numpy as np

from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.stages import MAX_SIDE
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.inference.tiles.choice import LEAST_TILE
from rcnn_deploy.inference.tiles.windows import WHOLE_UP_TO
from rcnn_deploy.training.planning.plan import Plan
from rcnn_deploy.training.planning.scale import (
    most_objects,
    object_counts,
    object_sizes,
    photo_scales,
    tile_side,
)
from rcnn_deploy.training.planning.thinness import Thinness

SIZE_KEYS = ("short_side", "long_side", "min_scale", "shrink", "canvas")
# In canvas pixels, an object's size is the side of a square with its box's area. Three objects in
# four should reach the first. Photos are enlarged past their own pixels only to reach the second.
WANTED_SIZE, LEAST_SIZE = 28, 16
# Three objects in four should have strokes this wide on the canvas.
WANTED_WIDTH = 2
MOST_ENLARGED, LEAST_CHANGE = 2, 1.15
USUAL_SHAPE = 1.4  # A photo's long side over its short one.
# A photo whose long side would pass this on the canvas runs in tiles.
LARGEST_WHOLE, TILE_CANVAS, LEAST_TILE_CANVAS = 1344, 768, 96
# Photos that are shrunk twice as far as the usual one set the scale if their objects fall under the
# smallest anchor, and they have this share of the photos or of the objects.
SMALLEST_ANCHOR, LEAST_SHARE = 12, 0.02
# A photo with more objects than the first is cut into tiles with at most the second.
MOST_WHOLE_OBJECTS, MOST_TILE_OBJECTS = 700, 500


def plan_size(plan: Plan, train: Dataset, thinness: Thinness, most_scale: float) -> None:
    """most_scale: the most that there is time to enlarge any photo."""
    if not plan.is_open(*SIZE_KEYS):
        _plan_other_side(plan)
        _plan_tiles_for_parts(plan, train)
        return
    counts = object_counts(train)
    _plan_scale(plan, train, thinness, counts > 0, most_scale)

    scales, sizes = photo_scales(plan.spec, train), object_sizes(plan.spec, train)
    usual = min(float(np.median(np.repeat(scales, counts))), 1)
    large = (scales < usual / 2) & (counts > 0)
    share = max(large.mean(), counts[large].sum() / counts.sum())
    mixed = share >= LEAST_SHARE and _small(sizes[np.repeat(large, counts)]) < SMALLEST_ANCHOR
    if mixed and not plan.spec.tile:
        _plan_scale(plan, train, thinness, large, most_scale, f" of {large.sum():,} large photos")
    if plan.is_open("tile"):
        _plan_dense_tiles(plan, train)
    if mixed or plan.spec.tile:
        _spare_small_photos(plan, train, large, most_scale)
    elif most_scale < math.inf:
        _limit_enlarging(
            plan, train, most_scale, "There is no time to train on photos enlarged more"
        )
    else:
        _spare_small_objects(plan, train)
    _plan_tiles_for_parts(plan, train)


def _spare_small_objects(plan: Plan, train: Dataset) -> None:
    """A canvas that enlarges most photos may still shrink the large ones, with their objects."""
    counts, scales = object_counts(train), photo_scales(plan.spec, train)
    if np.median(np.repeat(scales, counts)) < 1:
        return
    shrunk = (LEAST_CHANGE * scales < 1) & (counts > 0)
    sizes = object_sizes(plan.spec, train)[np.repeat(shrunk, counts)]
    if (share := np.sum(sizes < SMALLEST_ANCHOR) / counts.sum()) < LEAST_SHARE:
        return
    lengths = np.array([max(each.height, each.width) for each in train.samples])
    longest = 32 * math.ceil(lengths[shrunk].max() / 32)
    plan.choose(
        f"Shrinking the large photos would leave {share:.0%} of the objects too small",
        shrink=False,
        long_side=max(min(longest, LARGEST_WHOLE), plan.spec.long_side),
    )


def _small(sizes: np.ndarray) -> float:
    """The lower quartile: three sizes in four are larger than it."""
    return float(np.quantile(sizes, 0.25))


def _plan_scale(
    plan: Plan,
    train: Dataset,
    thinness: Thinness,
    chosen: np.ndarray,
    most_scale: float,
    whose: str = "",
) -> None:
    """Raise the scale for the objects of the photos that `chosen`, bool [photos], marks."""
    whole, tile = plan.spec.replace(tile=0), plan.spec.tile
    counts, scales = object_counts(train), photo_scales(whole, train)
    small = _small(object_sizes(whole, train)[np.repeat(chosen, counts)])
    lengths = np.rint(scales * [max(each.height, each.width) for each in train.samples])
    # Of the photo that the median object is in, since photos may differ greatly in size.
    scale, longest = (np.median(np.repeat(each, counts * chosen)) for each in (scales, lengths))
    most = min(np.clip(LEAST_SIZE * scale / small, 1, MOST_ENLARGED), most_scale)
    factor = min(WANTED_SIZE / small, most / scale)
    # Tiles are no help to a long stroke, since only their coarser passes would see it whole.
    width = _small(thinness.widths * scales[thinness.photos])
    for_strokes = min(WANTED_WIDTH / width, 1 / scale, LARGEST_WHOLE / longest)
    has_strokes = for_strokes > max(factor, LEAST_CHANGE)
    factor = max(factor, for_strokes)
    if not tile and not plan.is_open("tile"):
        factor = min(factor, LARGEST_WHOLE / longest)
    factor = factor if factor > LEAST_CHANGE else 1.0
    measure = f"{width * factor:.1f} px wide" if has_strokes else f"{small * factor:.0f} px"
    reason = (
        f"Three objects in four{whose} are then over {measure}, "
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


def _plan_dense_tiles(plan: Plan, train: Dataset) -> None:
    """Tiles at the same scale, small enough that the model can report all that one holds."""
    if (most := most_objects(plan.spec, train)) <= MOST_WHOLE_OBJECTS:
        return
    scale = float(photo_scales(plan.spec, train)[object_counts(train).argmax()])
    for side in range(TILE_CANVAS, LEAST_TILE_CANVAS - 1, -32):
        tiling = {"short_side": side, "long_side": side, "tile": max(round(side / scale), 32)}
        if most_objects(plan.spec.model_copy(update=tiling), train) <= MOST_TILE_OBJECTS:
            reason = f"{most:,} objects are too many for one pass; tiles see them at {scale:.0%}"
            plan.choose(reason, **tiling)
            return


def _plan_tiles_for_parts(plan: Plan, train: Dataset) -> None:
    """A picture and its parts differ in shape. Run whole, each would have a scale of its own."""
    if plan.spec.tile or not plan.is_open("tile") or not any(s.window for s in train.samples):
        return
    sizes = np.array([sample.objects.image_size for sample in train.samples])
    largest = sizes.prod(axis=1).argmax()
    scale = photo_scales(plan.spec, train)[largest]
    # The held-out strip is as long as one of this part's sides, and must run in tiles too.
    most = (sizes[largest].min() - 1) / WHOLE_UP_TO
    reason = "The picture is split by area, and tiles show every part of it at one scale"
    if plan.is_open(*SIZE_KEYS):
        side = int(np.clip(most * scale // 32 * 32, LEAST_TILE_CANVAS, TILE_CANVAS))
        plan.choose(reason, short_side=side, long_side=side)
        most = min(most, side / scale)
    plan.choose(reason, tile=max(int(most), LEAST_TILE))


def _spare_small_photos(plan: Plan, train: Dataset, large: np.ndarray, most_scale: float) -> None:
    """A canvas that was sized for large photos or for tiles would blow the other photos up."""
    counts, scales = object_counts(train), photo_scales(plan.spec, train)
    sized = large | np.array([tile_side(plan.spec, each) > 0 for each in train.samples])
    if sized.all() or not sized.any():
        return
    own_sizes = (object_sizes(plan.spec, train) / np.repeat(scales, counts))[
        np.repeat(~sized, counts)
    ]
    needed = np.clip(LEAST_SIZE / _small(own_sizes), 1, MOST_ENLARGED) if len(own_sizes) else 1
    most = max(min(needed, most_scale), np.median(scales[sized]))
    _limit_enlarging(plan, train, float(most), "The smaller photos need no more enlarging")


def _limit_enlarging(plan: Plan, train: Dataset, most: float, reason: str) -> None:
    """See each photo at `most` times its size, unless its long side would then be too long."""
    scales = photo_scales(plan.spec, train)
    if scales.max() <= LEAST_CHANGE * most:
        return
    longest = (np.minimum(scales, most) * [max(s.height, s.width) for s in train.samples]).max()
    long_side = plan.spec.long_side if plan.spec.tile else 32 * math.ceil(round(longest) / 32)
    most = round(most, 2)
    plan.choose(
        f"{reason}: at most {most:.0%} of their size",
        short_side=0,
        min_scale=most,
        long_side=min(long_side, MAX_SIDE),
    )


def least_checkpoint_scale(spec: ModelSpec, train: Dataset) -> float:
    """The enlarging that small objects need to fit a checkpoint's anchors, which stay."""
    scales = np.repeat(photo_scales(spec, train), object_counts(train))
    return LEAST_SIZE / _small(object_sizes(spec, train) / scales)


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
