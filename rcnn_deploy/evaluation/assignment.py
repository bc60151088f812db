"""COCO's rule for which prediction takes which label, within one photo.

The results are those of pycocotools' `COCOeval`. That tries every prediction against every label
in Python, 40 times over, which takes many seconds on a photo of 600 objects. Here only the pairs
that overlap are tried.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from rcnn_deploy.core.boxes import box_area
from rcnn_deploy.core.detections import Detections

OVERLAPS = np.linspace(0.5, 0.95, 10)
AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
# Under this IoU, a prediction has nothing to do with a label.
LEAST_IOU = 0.1
FALSE, TRUE, IGNORED = range(3)
_IOUS_AT_ONCE = 4_000_000

# For each of `AREAS`, which of a photo's labels count: those of that size that are no crowd.
BySize = dict[str, NDArray[np.bool_]]


@dataclass(frozen=True)
class Shapes:
    """Boxes or masks, as pycocotools takes them, and their areas in pixels."""

    encoded: Any
    area: NDArray[np.float64]

    @classmethod
    def of_boxes(cls, objects: Detections) -> Self:
        corners = objects.xyxy.astype(np.float64)
        return cls(np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]), box_area(corners))

    @classmethod
    def of_masks(cls, objects: Detections) -> Self:
        encoded: Any = objects.rle or []
        return cls(encoded, np.array([coco_mask.area(mask) for mask in encoded], np.float64))


@dataclass(frozen=True)
class Pairs:
    """Parallel arrays over the predictions and labels, of any classes, that overlap."""

    prediction: NDArray[np.intp]
    label: NDArray[np.intp]
    iou: NDArray[np.float64]  # with a crowd, the share of the prediction that lies in it
    nested: NDArray[np.bool_]  # at least half of the smaller one lies in the other


@dataclass(frozen=True)
class Assignment:
    pairs: Pairs
    partner: NDArray[np.int32]  # [overlap, prediction]: the label that it takes, or -1
    outcome: NDArray[np.int8]  # [size, overlap, prediction]: FALSE, TRUE or IGNORED


def assign(
    predicted: Shapes, class_id: np.ndarray, labelled: Shapes, labels: Detections, to_find: BySize
) -> Assignment:
    """Predictions come best first, and each takes the free label that it overlaps most.

    It takes a crowd, or a label of another size than the one being scored, only as a last resort,
    and is then ignored. A crowd is never used up.
    """
    pairs = overlapping(predicted, labelled, labels.crowd)
    same_class = class_id[pairs.prediction] == labels.class_id[pairs.label]
    partner = np.full((len(AREAS), len(OVERLAPS), len(class_id)), -1, np.int32)
    outcome = np.empty(partner.shape, np.int8)
    for index, (size, counted) in enumerate(to_find.items()):
        order = np.lexsort((-pairs.label, -pairs.iou, ~counted[pairs.label], pairs.prediction))
        order = order[same_class[order]]
        for chosen, least in zip(partner[index], OVERLAPS, strict=True):
            close = order[pairs.iou[order] >= least]
            free = [True] * len(counted)
            for prediction, label in zip(
                pairs.prediction[close].tolist(), pairs.label[close].tolist(), strict=True
            ):
                if free[label] and chosen[prediction] < 0:
                    chosen[prediction], free[label] = label, labels.crowd[label]
        taken = partner[index] >= 0
        outcome[index] = np.where(is_of_size(predicted.area, size), FALSE, IGNORED)
        outcome[index][taken] = np.where(counted[partner[index][taken]], TRUE, IGNORED)
    return Assignment(pairs, partner[0].copy(), outcome)


def is_of_size(area: np.ndarray, size: str) -> NDArray[np.bool_]:
    low, high = AREAS[size]
    return (low <= area) & (area <= high)


def overlapping(predicted: Shapes, labelled: Shapes, crowd: np.ndarray) -> Pairs:
    parts = [(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))]
    step = _IOUS_AT_ONCE // (len(crowd) + 1) + 1
    for start in range(0, len(predicted.area) if len(crowd) else 0, step):
        block = predicted.encoded[start : start + step]
        ious = np.asarray(coco_mask.iou(block, labelled.encoded, crowd.tolist()))
        rows, columns = np.nonzero(ious >= LEAST_IOU)
        parts.append((rows + start, columns, ious[rows, columns]))
    prediction, label, iou = map(np.concatenate, zip(*parts, strict=True))
    areas = predicted.area[prediction], labelled.area[label]
    shared = iou / (1 + iou) * np.add(*areas)
    return Pairs(prediction, label, iou, shared >= np.minimum(*areas) / 2)
