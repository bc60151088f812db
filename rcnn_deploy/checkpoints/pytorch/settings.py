"""The settings that the frameworks share, and how their anchors, limits and classes become ours."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rcnn_deploy.checkpoints.class_names import checked_names, read_class_names
from rcnn_deploy.checkpoints.pytorch.stored import entries
from rcnn_deploy.core.canvas import MAX_CANVAS_PIXELS
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.stages import MAX_SIDE, Positive

# What the code of each does, whatever it is told.
BEHAVIOUR = {
    "padding": "mean",
    "anchor_position": "corner",
    "max_size_delta": math.log(1000 / 16),
    "proposals_by_level": True,
    "proposal_clip": "image",
    "all_candidates": True,
}
# In place of no limit. A file's outputs have room for this many objects in every picture.
MANY_DETECTIONS = 1000
_CLASS_NAMES = re.compile(r"(class|label|category)_names|(thing_)?classes|categories")


def _for_each_level(value: Any) -> Any:
    """One list stands for those of all five levels."""
    if not isinstance(value, list | tuple):
        return value
    lists = value if value and isinstance(value[0], list | tuple) else [value]
    return lists * 5 if len(lists) == 1 else lists


ByLevel = Annotated[
    tuple[Annotated[tuple[Positive, ...], Field(min_length=1, max_length=16)], ...],
    Field(min_length=5, max_length=5),
    BeforeValidator(_for_each_level),
]


def anchor_fields(
    sizes: Sequence[Sequence[float]], ratios: Sequence[Sequence[float]], source: object
) -> dict[str, Any]:
    """sizes, ratios: for each level, the ratios as height over width."""
    if any(level != ratios[0] for level in ratios) or len({*map(len, sizes)}) > 1:
        raise InputError(
            f"{source}: these anchors can't be imported. Every level must have the same aspect "
            "ratios, and the same number of sizes."
        )
    scales = [round(size / sizes[0][0], 12) for size in sizes[0]]
    # People round their lists, as in [32, 40, 51], [64, 81, 102].
    corrections = [
        round(size / (level[0] * scale), 10)
        for level in sizes
        for size, scale in zip(level, scales, strict=True)
    ]
    return {
        "anchor_sizes": [level[0] for level in sizes],
        "anchor_scales": scales,
        "anchor_corrections": [] if set(corrections) == {1} else corrections,
        "anchor_ratios": [1 / ratio for ratio in ratios[0]],
    }


def cascade_fields(
    delta_scales: Sequence[Sequence[float]], ious: Sequence[float], scores: str
) -> dict[str, Any]:
    """delta_scales: one for each box head. ious: at least as many."""
    first, *later = delta_scales
    cascade: dict[str, Any] = {
        "cascade_delta_scales": later,
        "positive_ious": ious[: len(delta_scales)],
    }
    # A refined box may have no area, and is pooled all the same.
    cascade |= {"cascade_scores": scores, "empty_rois": "zeros"}
    return {"box_delta_scale": first} | (cascade if later else {})


def check_fit(
    pairs: Mapping[str, tuple[Any, Any]], source: str, checkpoint: object, advice: str
) -> None:
    """Another model's config would have the wrong strides or pixel scale too.

    pairs: what the config in `source` says of each thing, and what the tensors do.
    """
    for what, (configured, found) in pairs.items():
        if configured != found:
            raise InputError(
                f"The config in {source} is not that of {checkpoint}: they differ in the "
                f"{what}, {configured} against {found}. {advice}"
            )


def within_limits(fields: dict[str, Any], source: str, notes: list[str]) -> ModelSpec:
    """The spec of `fields`, where a huge size or count, or a negative count, means no limit."""
    short, long, wanted = fields["short_side"], fields["long_side"], fields["max_detections"]
    if short > MAX_SIDE >= long:  # The long side alone then decides the scale.
        short = long
    if long > MAX_SIDE:
        if short * long < MAX_CANVAS_PIXELS:
            notes.append(
                f"A long side of {long:,} is taken as no limit, so a picture over "
                f"{long / short:.0f} times as long as it is wide runs larger than it did."
            )
        long = 0
    limited = {"short_side": short, "long_side": long, "max_detections": min(abs(wanted), 1)}
    spec = ModelSpec.parse(fields | limited, source)
    with suppress(InputError):
        return spec.replace(max_detections=wanted)
    possible = spec.proposals * spec.num_classes
    if possible > MANY_DETECTIONS:
        notes.append(
            f"An exported file can't take {'any number of' if wanted < 0 else f'{wanted:,}'} "
            f"objects a picture, so it keeps the best {MANY_DETECTIONS:,}. To change that, add "
            "--set max_detections=N."
        )
    return spec.replace(max_detections=min(possible, MANY_DETECTIONS))


def known_names(
    classes: str | None, stored: Any, count: int, notes: list[str], coco_ids: bool = False
) -> tuple[str, ...] | None:
    """Those of --classes, or else the one list of `count` names that the checkpoint holds."""
    if classes is not None:
        return read_class_names(classes, count, coco_ids)
    places = {}
    for place, value in entries(stored):
        is_list = isinstance(value, list) and _CLASS_NAMES.fullmatch(place.lower().split("/")[-1])
        if is_list and value and all(isinstance(name, str) for name in value):
            with suppress(InputError):
                places[checked_names(value, place, count, coco_ids)] = place
    if len(places) == 1:
        notes.append(f"The class names are those under {listing(places.values())}.")
        return next(iter(places))
    if places:
        notes.append(f"The class names under {listing(places.values())} differ, so none are used.")
    return None


def numbered_names(ids: range, notes: list[str]) -> tuple[str, ...]:
    notes.append(
        f"The checkpoint doesn't name its classes, so they are class_{ids[0]} and so on, by the "
        "labels that it was trained with. Name them in that order with --classes."
    )
    return tuple(f"class_{number}" for number in ids)
