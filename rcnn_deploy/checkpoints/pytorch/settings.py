"""The settings that both frameworks have, and how their anchors become ours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rcnn_deploy.checkpoints.class_names import read_class_names
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec.stages import Positive

# What the code of both does, whatever it is told.
BEHAVIOUR = {
    "padding": "mean",
    "anchor_position": "corner",
    "max_size_delta": math.log(1000 / 16),
    "proposals_by_level": True,
    "proposal_clip": "image",
    "all_candidates": True,
}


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
    scales = [[round(size / level[0], 12) for size in level] for level in sizes]
    if any(level != scales[0] for level in scales) or any(level != ratios[0] for level in ratios):
        raise InputError(
            f"{source}: these anchors can't be imported. Every level must have the same aspect "
            "ratios, and sizes in the same proportion to its first."
        )
    return {
        "anchor_sizes": [level[0] for level in sizes],
        "anchor_scales": scales[0],
        "anchor_ratios": [1 / ratio for ratio in ratios[0]],
    }


def given_or_numbered(classes: str | None, ids: range, notes: list[str]) -> tuple[str, ...]:
    if classes is not None:
        return read_class_names(classes, len(ids))
    notes.append(
        f"The checkpoint holds no class names, so they are class_{ids[0]} and so on, by the labels "
        "that it was trained with. Name them in that order with --classes."
    )
    return tuple(f"class_{number}" for number in ids)
