"""How far a difference in AP between two models could be chance, given the photos it rests on.

This is a paired bootstrap: the photos are drawn again with replacement, and both models are scored
on each draw. A draw only gives each photo a weight, so nothing is matched or ranked twice.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rcnn_deploy.evaluation.assignment import IGNORED, TRUE
from rcnn_deploy.evaluation.average_precision import RECALLS
from rcnn_deploy.evaluation.marking import Marking

DRAWS = 500  # They give the standard error to within about 3%.
_VALUES_AT_ONCE = 2_000_000


def ap_margin(first: Marking, second: Marking) -> float:
    """Half the width of the 95% confidence interval of their difference in AP.

    Both are marked on the same photos and classes. It is infinite if under two photos have labels.
    """
    photos = len(first.photos)
    labelled = int(_objects_by_photo(first).any(axis=1).sum())
    if labelled < 2:
        return math.inf
    weights = np.random.default_rng(0).multinomial(photos, np.full(photos, 1 / photos), DRAWS)
    changes = weighted_ap(first, weights) - weighted_ap(second, weights)
    # A bootstrap's variance is too small by (n - 1) / n, and is itself uncertain on few photos.
    error = float(np.nanstd(changes)) * math.sqrt(labelled / (labelled - 1))
    return _student_975(labelled - 1) * error


def weighted_ap(marking: Marking, weights: NDArray[np.integer]) -> NDArray[np.float64]:
    """[draw]: the AP if each photo were there `weights[draw, photo]` times. NaN without labels."""
    class_id, confidence, outcome = marking.predictions(marking.kind)
    photo = np.repeat(np.arange(len(marking.photos)), [len(p.found) for p in marking.photos])
    order = np.argsort(-confidence, kind="stable")
    order = order[np.concatenate([p.within_limit for p in marking.photos])[order]]
    objects = weights @ _objects_by_photo(marking).astype(np.float64)
    by_photo = np.ascontiguousarray(weights.T, np.int32)
    total = np.zeros(len(weights))
    for column, index in enumerate(marking.scored):
        own = order[class_id[order] == index]
        step = _VALUES_AT_ONCE // (len(own) + 1) + 1
        for part in (slice(start, start + step) for start in range(0, len(weights), step)):
            times = by_photo[photo[own], part]
            total[part] += _class_ap(outcome[0][:, own], times, objects[part, column])
    classes = (objects > 0).sum(axis=1)
    return np.divide(total, classes, out=np.full(len(total), np.nan), where=classes > 0)


def _class_ap(outcomes: np.ndarray, times: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """[draw], from outcomes [overlap, prediction] and times [prediction, draw], best first."""
    ap = np.zeros(len(objects))
    made = np.cumsum(times, axis=0, dtype=np.int32)
    for outcome in outcomes:
        true, ignored = np.flatnonzero(outcome == TRUE), np.flatnonzero(outcome == IGNORED)
        hits = np.cumsum(times[true], axis=0, dtype=np.int32)
        skipped = np.pad(np.cumsum(times[ignored], axis=0, dtype=np.int32), ((1, 0), (0, 0)))
        ranks = made[true] - skipped[np.searchsorted(ignored, true)]
        envelope = np.maximum.accumulate((hits / np.maximum(ranks, 1))[::-1], axis=0)[::-1]
        # Each hit gives its precision to the points of `RECALLS` that it is the first to reach.
        reached = np.searchsorted(RECALLS, hits / np.maximum(objects, 1), side="right")
        ap += (envelope * np.diff(reached, axis=0, prepend=0)).sum(axis=0)
    return ap / (len(outcomes) * len(RECALLS))


def _objects_by_photo(marking: Marking) -> NDArray[np.intp]:
    """[photo, scored class]."""
    ids = (photo.labels.class_id[photo.to_find["all"]] for photo in marking.photos)
    return np.array([np.bincount(i, minlength=len(marking.names))[marking.scored] for i in ids])


def _student_975(freedom: int) -> float:
    """The 97.5th percentile of Student's t, by its series in 1 / freedom, which fails at 1."""
    if freedom == 1:
        return 12.706
    return float(np.polyval([1.592, 2.556, 2.823, 2.372, 1.960], 1 / freedom))
