"""Where two models differ on the same labelled photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pycocotools import mask as coco_mask

from rcnn_deploy.core.boxes import box_iou
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.evaluation.average_precision import Scores, score
from rcnn_deploy.evaluation.errors.analysis import Cost, costs
from rcnn_deploy.evaluation.errors.causes import CORRECT, Verdicts, judge
from rcnn_deploy.evaluation.errors.change import Change, threshold_cost
from rcnn_deploy.evaluation.errors.lost_ap import lost_ap
from rcnn_deploy.evaluation.marking import Kind, Marking
from rcnn_deploy.evaluation.matching import pair_up
from rcnn_deploy.evaluation.thresholds import Counts, count_at

# Two predictions of one object that overlap by less have visibly different outlines.
SAME_OUTLINE_IOU = 0.75


@dataclass(frozen=True)
class MarkedModel:
    """A model's name, its own score threshold, and its marked predictions."""

    name: str
    threshold: float
    marking: Marking


@dataclass(frozen=True)
class Side:
    name: str
    scores: Scores
    counts: Counts
    causes: dict[str, Cost]
    found_alone: int  # labelled objects that the other model doesn't find
    threshold_cost: float  # the F1 that the best threshold would add


@dataclass(frozen=True)
class PhotoDifference:
    """Pairs are (model, other)."""

    photo: str
    photo_index: int
    found_alone: tuple[int, ...]
    false_alone: tuple[int, ...]  # false predictions where the other has none
    labels: list[int]  # the positions of those that one finds alone, or the two outline differently

    @property
    def size(self) -> int:
        return len(self.labels) + sum(self.false_alone)


@dataclass(frozen=True)
class Comparison:
    """Over the classes that both know, each at its own threshold. `model` is the new one."""

    kind: Kind
    model: Side
    other: Side
    change: Change  # in the AP of `kind`
    # What the old model has and the new one lacks, which the figures leave out.
    lost_classes: list[str]
    lost_masks: bool
    # Means over the objects that both find, between their two predictions. None if there is none.
    mutual_iou: float | None
    score_gap: float | None
    photos: list[PhotoDifference]  # all that differ, the most first


def on_equal_terms(first: MarkedModel, second: MarkedModel) -> tuple[MarkedModel, MarkedModel]:
    """Keep to the classes that both know, and to boxes unless both have masks."""
    a, b = first.marking, second.marking
    ids = (np.concatenate([p.labels.class_id for p in each.photos]).tolist() for each in (a, b))
    both = sorted((i, j) for i, j in set(zip(*ids, strict=True)) if i in a.scored and j in b.scored)
    if not both:
        raise InputError(
            f"{first.name} finds {listing(a.names[i] for i in a.scored)} and {second.name} finds "
            f"{listing(b.names[i] for i in b.scored)}, so they have no labelled class in common. "
            "Evaluate each without --against."
        )
    kind: Kind = a.kind if a.kind == b.kind else "box"
    return (
        replace(first, marking=replace(a, scored=[i for i, _ in both], kind=kind)),
        replace(second, marking=replace(b, scored=[j for _, j in both], kind=kind)),
    )


def compare(first: MarkedModel, second: MarkedModel, lost_masks: bool = False) -> Comparison:
    """`first` is the new model, and `second` the old."""
    models = on_equal_terms(first, second)
    verdicts = [[judge(e.marking, p, e.threshold) for p in e.marking.photos] for e in models]
    kind = models[0].marking.kind
    photos, likeness = [], []
    for index, pair in enumerate(zip(*verdicts, strict=True)):
        a, b = (judged.labels == CORRECT for judged in pair)
        differs = a != b
        for label in np.flatnonzero(a & b).tolist():
            likeness.append(_likeness(pair, label, kind))
            differs[label] = likeness[-1][0] < SAME_OUTLINE_IOU
        alone = int((a & ~b).sum()), int((b & ~a).sum())
        labels = np.flatnonzero(differs).tolist()
        photos.append(PhotoDifference(pair[0].photo.path, index, alone, _false_alone(pair), labels))
    model, other = (
        Side(
            marked.name,
            score(marked.marking),
            count_at(marked.marking, [marked.threshold])[0],
            costs(lost_ap(marked.marking), verdicts[side]),
            found_alone=sum(photo.found_alone[side] for photo in photos),
            threshold_cost=threshold_cost(marked.marking, marked.threshold),
        )
        for side, marked in enumerate(models)
    )
    differing = sorted((photo for photo in photos if photo.size), key=lambda photo: -photo.size)
    iou, gap = np.mean(likeness, axis=0).tolist() if likeness else (None, None)
    new, old = (marked.marking for marked in models)
    change = Change.of(model.scores.ap(kind) - other.scores.ap(kind), new, old)
    lost = [old.names[index] for index in second.marking.scored if index not in old.scored]
    return Comparison(kind, model, other, change, lost, lost_masks, iou, gap, differing)


def _false_alone(pair: Sequence[Verdicts]) -> tuple[int, int]:
    # Grown by a pixel, as a box of no area would not overlap even its own copy.
    a, b = (
        judged.photo.found.xyxy[np.flatnonzero(judged.predictions < CORRECT)]
        + np.array([0, 0, 1, 1])
        for judged in pair
    )
    shared = len(pair_up(box_iou(a, b), 0.5))
    return len(a) - shared, len(b) - shared


def _likeness(pair: Sequence[Verdicts], label: int, kind: Kind) -> tuple[float, float]:
    """The IoU of the two predictions that find a label, and how far apart their scores are."""
    a, b = (judged.photo.found[int(judged.claimant[label])] for judged in pair)
    iou = coco_mask.iou(a.rle, b.rle, [0]) if kind == "mask" else box_iou(a.xyxy, b.xyxy)
    return float(iou[0][0]), abs(float(a.confidence[0] - b.confidence[0]))
