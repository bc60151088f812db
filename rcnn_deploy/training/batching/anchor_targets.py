"""What the RPN should say of each anchor. It needs no weights, so the input pipeline does it."""

from __future__ import annotations

import numpy as np

from rcnn_deploy.core.boxes import box_iou

POSITIVE, NEGATIVE, NEUTRAL = 1, 0, -1
NEGATIVE_IOU = 0.3


def label_anchors(
    anchors: np.ndarray,
    boxes: np.ndarray,
    crowds: np.ndarray,
    image_size: tuple[int, int],
    positive_iou: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each anchor's label and the index of its object, both int32 [anchors].

    Objects are taken one at a time, so memory doesn't grow with objects × anchors.
    """
    centres = anchors[:, :2] + anchors[:, 2:]
    on_image = (centres[:, 0] < 2 * image_size[1]) & (centres[:, 1] < 2 * image_size[0])
    best_iou, matches = np.zeros(len(anchors), np.float32), np.zeros(len(anchors), np.int32)
    favourites = []
    for index, box in enumerate(boxes):
        near = np.flatnonzero(on_image & _touching(anchors, box))
        iou = box_iou(anchors[near], box[None])[:, 0]
        better = iou > best_iou[near]
        best_iou[near[better]], matches[near[better]] = iou[better], index
        favourites.append(near[iou >= iou.max(initial=1e-9) * (1 - 1e-5)])

    background = on_image & (best_iou < NEGATIVE_IOU)
    for crowd in crowds:
        background &= ~_touching(anchors, crowd)
    labels = np.where(background, NEGATIVE, NEUTRAL).astype(np.int32)
    labels[best_iou >= positive_iou] = POSITIVE
    # Every object gets its best anchors, however poorly they fit.
    for chosen in favourites:
        labels[chosen] = POSITIVE
    return labels, matches


def sample_anchors(labels: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """The indices of up to `count` anchors that aren't neutral, at most half of them positive."""
    positive, negative = np.flatnonzero(labels == POSITIVE), np.flatnonzero(labels == NEGATIVE)
    positive = random.choice(positive, min(len(positive), count // 2), replace=False)
    negative = random.choice(negative, min(len(negative), count - len(positive)), replace=False)
    return np.concatenate([positive, negative])


def _touching(anchors: np.ndarray, box: np.ndarray) -> np.ndarray:
    x1, y1, x2, y2 = anchors.T
    return (x1 < box[2]) & (x2 > box[0]) & (y1 < box[3]) & (y2 > box[1])
