"""Which detection in one list is which in another."""

import numpy as np

from rcnn_deploy.core.boxes import box_iou
from rcnn_deploy.core.detections import Detections


def match_detections(a: Detections, b: Detections, min_iou: float = 0.5) -> list[tuple[int, int]]:
    """One-to-one pairs (index in `a`, index in `b`) of the same class name, in `a`'s order."""
    return pair_up(same_class_overlap(a, b), min_iou)


def same_class_overlap(a: Detections, b: Detections) -> np.ndarray:
    """Box IoU [len(a), len(b)], and -1 where the class names differ."""
    if not len(a) or not len(b):
        return np.zeros((len(a), len(b)))
    # A box clipped to no area has an IoU of 0 even with itself.
    identical = (a.xyxy[:, None] == b.xyxy[None]).all(axis=-1)
    overlap = np.where(identical, 1.0, box_iou(a.xyxy, b.xyxy))
    same_class = np.asarray(a.class_name)[:, None] == np.asarray(b.class_name)[None]
    return np.where(same_class, overlap, -1.0)


def pair_up(overlap: np.ndarray, min_iou: float) -> list[tuple[int, int]]:
    """Pair rows with columns, the largest overlap first; ties go to the earlier ones."""
    rows, columns = np.nonzero(overlap >= min_iou)
    order = np.argsort(-overlap[rows, columns], kind="stable")
    partner: dict[int, int] = {}
    taken: set[int] = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in partner and column not in taken:
            partner[row] = column
            taken.add(column)
    return sorted(partner.items())
