"""How closely one model's detections follow another's. It needs no labels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean

import numpy as np
from pycocotools import mask as coco_mask

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.evaluation.matching import pair_up, same_class_overlap

MIN_IOU = 0.5
# An object is still found if its score falls by up to WOBBLE, even across the threshold. It is
# lost if its score falls by more than COLLAPSE, even above the threshold.
WOBBLE = 0.2
COLLAPSE = 0.5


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

    def to_json(self) -> dict[str, float]:
        """The figures that exist, as `ModelInfo.agreement` stores them."""
        return {name: value for name, value in asdict(self).items() if value is not None}


def agreement(
    reference: Sequence[Detections], candidate: Sequence[Detections], threshold: float
) -> Agreement:
    """Compare two models image by image, as a user who keeps scores ≥ `threshold` sees them.

    Predict both at `LOW_SCORE_THRESHOLD`, so that a score just under `threshold` is there to match.
    """
    objects = recalled = claims = confirmed = 0
    box_ious: list[float] = []
    mask_ious: list[float] = []
    score_errors: list[float] = []
    masks = bool(reference) and all(d.instance_masks is not None for d in (*reference, *candidate))
    for pair in zip(reference, candidate, strict=True):
        # Best first, so that among equal boxes the like scores pair up.
        expected, got = (found[np.argsort(-found.confidence, kind="stable")] for found in pair)
        wanted, claimed = (
            expected[expected.confidence >= threshold],
            got[got.confidence >= threshold],
        )
        objects += len(wanted)
        claims += len(claimed)
        recalled += _count_found(wanted, got, threshold)
        confirmed += _count_found(claimed, expected, threshold)
        overlap = same_class_overlap(wanted, got)
        for i, j in pair_up(overlap, MIN_IOU):
            box_ious.append(float(overlap[i, j]))
            score_errors.append(abs(float(wanted.confidence[i] - got.confidence[j])))
            if masks:
                mask_ious.append(_mask_iou(wanted[i], got[j]))
    return Agreement(
        objects=objects,
        recall=recalled / objects if objects else 0.0,
        precision=confirmed / claims if claims else float(objects > 0),
        box_iou=fmean(box_ious or [0.0]),
        mask_iou=fmean(mask_ious or [0.0]) if masks else None,
        score_error=fmean(score_errors or [1.0]),
    )


def _count_found(objects: Detections, among: Detections, threshold: float) -> int:
    fall = objects.confidence[:, None] - among.confidence[None]
    holds = (fall <= WOBBLE) | ((among.confidence[None] >= threshold) & (fall <= COLLAPSE))
    return len(pair_up(np.where(holds, same_class_overlap(objects, among), -1.0), MIN_IOU))


def _mask_iou(a: Detections, b: Detections) -> float:
    first, second = a.rle, b.rle
    # Two empty masks agree, though their IoU is 0 / 0.
    return 1.0 if first == second else float(coco_mask.iou(first, second, [0])[0, 0])
