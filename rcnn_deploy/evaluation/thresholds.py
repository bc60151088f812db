"""What a user who keeps only the scores over a threshold gets, at an IoU of 0.5."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rcnn_deploy.evaluation.assignment import FALSE, TRUE
from rcnn_deploy.evaluation.marking import Marking

THRESHOLDS = tuple(hundredths / 100 for hundredths in range(5, 100))
# On a validation set, F1s that differ by less than this share differ by chance.
F1_TOLERANCE = 0.01


@dataclass(frozen=True)
class Counts:
    threshold: float
    correct: int
    false: int
    not_found: int
    precision: float | None  # None if nothing is predicted
    recall: float
    f1: float

    @classmethod
    def of(cls, threshold: float, correct: int, false: int, objects: int) -> Self:
        predicted = correct + false
        precision = correct / predicted if predicted else None
        f1 = 2 * correct / (predicted + objects)
        return cls(threshold, correct, false, objects - correct, precision, correct / objects, f1)


def count_at(marking: Marking, thresholds: Sequence[float]) -> list[Counts]:
    """Over the objects of all scored classes together."""
    class_id, confidence, outcome = marking.predictions(marking.kind)
    scored, objects = np.isin(class_id, marking.scored), int(marking.objects().sum())
    true, false = (confidence[scored & (outcome[0, 0] == each)] for each in (TRUE, FALSE))
    return [
        Counts.of(least, int((true >= least).sum()), int((false >= least).sum()), objects)
        for least in thresholds
    ]


def best_threshold(marking: Marking) -> float | None:
    """The middle of the widest range of thresholds whose F1 is as good as the best.

    The best F1 alone would lie at the edge of one object's score, and not carry to other photos.
    """
    f1 = np.array([counts.f1 for counts in count_at(marking, THRESHOLDS)])
    if not f1.any():
        return None
    good = f1 >= f1.max() * (1 - F1_TOLERANCE)
    starts, stops = np.flatnonzero(np.diff(good, prepend=False, append=False)).reshape(-1, 2).T
    widest = np.argmax(stops - starts)
    return THRESHOLDS[(starts[widest] + stops[widest] - 1) // 2]
