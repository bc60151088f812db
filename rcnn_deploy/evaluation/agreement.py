"""How closely one model's detections follow another's. It needs no labels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from statistics import fmean
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.evaluation.matching import pair_up, same_class_overlap

MIN_IOU = 0.5
# An object is still found if its score falls by up to WOBBLE, even across the threshold. It is
# lost if its score falls by more than COLLAPSE, even above the threshold.
WOBBLE = 0.2
COLLAPSE = 0.5
# Rounding may let NMS keep another box of the same object, but that box overlaps it by this much.
SAME_PLACE_IOU = 0.25
# Two masks are cut from nearly the same features if their boxes overlap by this much.
SAME_BOX_IOU = 0.9


@dataclass(frozen=True)
class Agreement:
    """With no reference object to judge by, every figure is at its worst."""

    objects: int  # the reference's, at or above the threshold
    recall: float  # the share of those that the candidate also finds
    precision: float  # the share of the candidate's own that the reference also finds
    # Means over the reference objects that have a partner, whatever its score.
    box_iou: float
    mask_iou: float | None  # None unless both sides have masks
    score_error: float
    # Strictly at the threshold: how many only the reference reports, and only the candidate.
    dropped: int = 0
    added: int = 0
    # Gross errors among the confident objects, which the means would hide.
    moved: int = 0  # gone from one place in an image, while one of its class appears in another
    alone: int = 0  # gone or new, with no such counterpart
    wrong_masks: int = 0  # in a box that is the same
    by_class: dict[str, "Agreement"] = field(default_factory=dict, compare=False)

    @property
    def reported(self) -> int:
        """The candidate's objects, at or above the threshold."""
        return self.objects - self.dropped + self.added

    def figures(self) -> dict[str, float]:
        """The overall figures that exist, as `ModelInfo.agreement` stores them."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, int | float)}

    def to_json(self) -> dict[str, Any]:
        by_class = {name: each.figures() for name, each in self.by_class.items()}
        return {**self.figures(), "by_class": by_class}


@dataclass
class _Tally:
    """The counts behind an `Agreement`, for one class in one image."""

    objects: int
    reported: int
    shared: int  # reported by both
    recalled: int
    confirmed: int
    gone: int
    new: int
    wrong_masks: int = 0
    box_ious: list[float] = field(default_factory=list)
    mask_ious: list[float] = field(default_factory=list)
    score_errors: list[float] = field(default_factory=list)


def agreement(
    reference: Sequence[Detections], candidate: Sequence[Detections], threshold: float
) -> Agreement:
    """Compare two models image by image, as a user who keeps scores ≥ `threshold` sees them.

    Predict both at a lower threshold, so that a score just under `threshold` is there to match.
    """
    masks = bool(reference) and all(d.instance_masks is not None for d in (*reference, *candidate))
    tallies: defaultdict[str, list[_Tally]] = defaultdict(list)
    for pair in zip(reference, candidate, strict=True):
        # Best first, so that among equal boxes the like scores pair up.
        ranked = [found[np.argsort(-found.confidence, kind="stable")] for found in pair]
        confident = _least_confident(ranked, threshold)
        for name in {str(n) for d in ranked for n in d.class_name[d.confidence >= threshold]}:
            expected, got = (found[found.class_name == name] for found in ranked)
            tallies[name].append(_tally(expected, got, threshold, confident, masks))
    by_class = {name: _summed(tallies[name], masks, {}) for name in sorted(tallies)}
    return _summed([tally for name in by_class for tally in tallies[name]], masks, by_class)


def _least_confident(both: Sequence[Detections], threshold: float) -> float:
    # In a full image, objects near the last score come and go by their rank alone.
    last_scores = (float(found.confidence.min(initial=1)) for found in both if found.truncated)
    return max([(1 + threshold) / 2, *(score + WOBBLE for score in last_scores)])


def _tally(
    expected: Detections, got: Detections, threshold: float, confident: float, masks: bool
) -> _Tally:
    wanted, reported = (found[found.confidence >= threshold] for found in (expected, got))
    tally = _Tally(
        objects=len(wanted),
        reported=len(reported),
        shared=len(pair_up(same_class_overlap(wanted, reported), MIN_IOU)),
        recalled=_count_found(wanted, got, threshold),
        confirmed=_count_found(reported, expected, threshold),
        gone=_count_alone(expected, got, confident),
        new=_count_alone(got, expected, confident),
    )
    overlap = same_class_overlap(wanted, got)
    for i, j in pair_up(overlap, MIN_IOU):
        tally.box_ious.append(float(overlap[i, j]))
        tally.score_errors.append(abs(float(wanted.confidence[i] - got.confidence[j])))
        if masks:
            tally.mask_ious.append(_mask_iou(wanted[i], got[j]))
            if wanted.confidence[i] >= confident and overlap[i, j] >= SAME_BOX_IOU:
                tally.wrong_masks += tally.mask_ious[-1] < MIN_IOU
    return tally


def _summed(tallies: Sequence[_Tally], masks: bool, by_class: dict[str, Agreement]) -> Agreement:
    objects, reported = sum(t.objects for t in tallies), sum(t.reported for t in tallies)
    shared = sum(t.shared for t in tallies)
    return Agreement(
        objects=objects,
        recall=sum(t.recalled for t in tallies) / objects if objects else 0.0,
        precision=sum(t.confirmed for t in tallies) / reported if reported else float(objects > 0),
        box_iou=fmean([iou for t in tallies for iou in t.box_ious] or [0.0]),
        mask_iou=fmean([iou for t in tallies for iou in t.mask_ious] or [0.0]) if masks else None,
        score_error=fmean([error for t in tallies for error in t.score_errors] or [1.0]),
        dropped=objects - shared,
        added=reported - shared,
        moved=sum(min(t.gone, t.new) for t in tallies),
        alone=sum(abs(t.gone - t.new) for t in tallies),
        wrong_masks=sum(t.wrong_masks for t in tallies),
        by_class=by_class,
    )


def _count_found(objects: Detections, among: Detections, threshold: float) -> int:
    fall = objects.confidence[:, None] - among.confidence[None]
    holds = (fall <= WOBBLE) | ((among.confidence[None] >= threshold) & (fall <= COLLAPSE))
    return len(pair_up(np.where(holds, same_class_overlap(objects, among), -1.0), MIN_IOU))


def _count_alone(found: Detections, among: Detections, least_score: float) -> int:
    """The confident objects in whose place the other model has nothing of a like score."""
    confident = found[found.confidence >= least_score]
    holds = confident.confidence[:, None] - among.confidence[None] <= COLLAPSE
    overlap = np.where(holds, same_class_overlap(confident, among), -1.0)
    return len(confident) - len(pair_up(overlap, SAME_PLACE_IOU))


def _mask_iou(a: Detections, b: Detections) -> float:
    first, second = a.rle, b.rle
    # Two empty masks agree, though their IoU is 0 / 0.
    return 1.0 if first == second else float(coco_mask.iou(first, second, [0])[0, 0])
