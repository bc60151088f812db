"""The ways to make a model faster, and what each gives up."""

from __future__ import annotations

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Any

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.contract import ModelInfo, Precision
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.training.planning.scale import seen_size

PROPOSAL_COUNTS = (300, 100, 50)
# Proposals overlap, so a crowded image needs several for each of its objects.
PROPOSALS_PER_OBJECT = 4
SIZE_SHARES = (0.875, 0.75, 0.625, 0.5, 0.375, 0.25)
LEAST_SIDE = 64


@dataclass(frozen=True)
class Move:
    name: str
    changes: dict[str, Any]  # Of the spec; "precision" is the file's.

    def applied_to(self, info: ModelInfo) -> ModelInfo:
        changes = dict(self.changes)
        precision = changes.pop("precision", info.precision)
        return info.model_copy(
            update={"precision": precision, "spec": info.spec.replace(**changes)}
        )


def ladders(
    original: ModelInfo, data: Dataset, precision: Precision, held: Set[str] = frozenset()
) -> list[list[Move]]:
    """A ladder is a list of ever bolder changes to one setting. Those that cost least AP lead.

    held: the keys that no move may change.
    """
    spec = original.spec
    shared = Move("fp16 on shared canvases", {"precision": "fp16", "shared_canvases": True})
    every = [
        [shared] if precision == "fp16" else [],
        [Move(precision, {"precision": precision})],
        list(_fewer_proposals(spec, data, held)),
        list(_less_padding(spec)),
        list(_fewer_levels(spec)),
        list(_smaller_images(spec, data)),
    ]
    return [[move for move in ladder if held.isdisjoint(move.changes)] for ladder in every]


def _less_padding(spec: ModelSpec) -> Iterator[Move]:
    """Steps of 64 leave a centred image where it was among the coarsest cells, as 32 may not."""
    if spec.canvas == "square" and spec.placement == "centre":
        yield Move("canvas fitted to 64 pixels", {"canvas": "fit", "canvas_multiple": 64})
    if (spec.canvas, spec.canvas_multiple) != ("fit", 32):
        yield Move("fitted canvas", {"canvas": "fit", "canvas_multiple": 32})


def _fewer_proposals(spec: ModelSpec, data: Dataset, held: Set[str]) -> Iterator[Move]:
    least = PROPOSALS_PER_OBJECT * max(len(sample.objects) for sample in data.samples)
    for count in PROPOSAL_COUNTS:
        if least <= count < spec.proposals:
            enough = max(300, 2 * count) if spec.proposals_by_level else max(1000, 6 * count)
            changes = {"proposals": count}
            if "pre_nms_proposals" not in held:
                changes["pre_nms_proposals"] = min(spec.pre_nms_proposals, enough)
            yield Move(f"{count} proposals", changes)


def _fewer_levels(spec: ModelSpec) -> Iterator[Move]:
    """The finest levels cost the most. A level goes only once neither stage reads it."""
    for level in (2, 3):
        coarser = tuple(kept for kept in spec.rpn_levels if kept > level)
        if level in spec.rpn_levels and coarser:
            yield Move(f"no proposals from P{level}", {"rpn_levels": coarser})
        if spec.roi_first_level <= level and coarser:
            yield Move(f"no P{level}", {"roi_first_level": level + 1})


def _smaller_images(spec: ModelSpec, data: Dataset) -> Iterator[Move]:
    longest = spec.long_side or max(
        max(place(spec, sample.height, sample.width).resized) for sample in data.samples
    )
    for side in dict.fromkeys(32 * round(share * longest / 32) for share in SIZE_SHARES):
        if LEAST_SIDE <= side < longest:
            changes = {
                "long_side": side,
                "short_side": round(spec.short_side * side / longest),
                "min_scale": spec.min_scale * side / longest,
            }
            yield Move(f"long side {side}", changes)


def sacrifices(original: ModelInfo, tuned: ModelInfo, data: Dataset) -> list[str]:
    """What `tuned` can no longer do, in sentences."""
    before, after = original.spec, tuned.spec
    notes = []
    if after.layer_widths != before.layer_widths:
        weights = [f"{spec.layer_table().parameters / 1e6:.1f}" for spec in (after, before)]
        notes.append(
            f"It is narrowed to {weights[0]} of its {weights[1]} million weights. It suits photos "
            "like those it was given, and may be much worse than the original on others."
        )
    if tuned.precision != original.precision:
        notes.append(f"It computes in {tuned.precision}, calibrated for photos like these.")
    if after.proposals != before.proposals:
        notes.append(
            f"It weighs {after.proposals} proposals an image, not {before.proposals}, so it may "
            f"miss objects in an image of over about {after.proposals // PROPOSALS_PER_OBJECT}."
        )
    if after.canvas != before.canvas:
        notes.append(
            "Its canvas fits the image, so objects at the rim have less padding beside them."
        )
    if after.long_side != before.long_side:
        notes.append(f"It sees at most {after.long_side} pixels of the long side, so less detail.")
    if after.roi_first_level != before.roi_first_level:
        notes.append(f"Small objects get coarser masks and boxes, from P{after.roi_first_level}.")
    if after.rpn_levels != before.rpn_levels or after.long_side != before.long_side:
        notes.append(_smallest_objects(after, data))
    return notes


def _smallest_objects(spec: ModelSpec, data: Dataset) -> str:
    # Halfway, in scale, between the smallest anchor left and the next size down.
    on_canvas = spec.anchor_sizes[spec.rpn_levels[0] - 2] * min(spec.anchor_scales) / math.sqrt(2)
    limits, smaller, total = [], 0, 0
    for sample in data.samples:
        limits.append(on_canvas * sample.height / seen_size(spec, sample)[0])
        smaller += int((sample.objects.box_area < limits[-1] ** 2).sum())
        total += len(sample.objects)
    return (
        f"It is likely to miss objects under about {sorted(limits)[len(limits) // 2]:.0f} pixels "
        f"across in photos of this size; {smaller} of the {total} objects in them are that small."
    )
