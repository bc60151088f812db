"""The objects and predictions that lose AP, and a few of them that stand for each cause."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from rcnn_deploy.evaluation.assignment import FALSE
from rcnn_deploy.evaluation.errors.causes import MISSED, POOR_OUTLINE, diagnose
from rcnn_deploy.evaluation.errors.lost_ap import label_states
from rcnn_deploy.evaluation.marking import Marking

# The positions are as in `Suspect`, with -1 for none.
FAULT = np.dtype(
    [
        ("cause", np.int8),
        ("class_id", np.int32),  # the class whose AP it lowers
        ("photo", np.int32),
        ("label", np.int32),
        ("prediction", np.int32),
        ("claimant", np.int32),  # of the label; for a duplicate, the prediction that it repeats
        ("score", np.float32),
        ("iou", np.float32),
        ("area", np.float32),  # of a missed label's box
        ("overlaps", np.int8),  # how many of AP's required overlaps it fails
    ]
)


def find_faults(marking: Marking) -> np.ndarray:
    """FAULT [N]: all that `lost_ap` charges to a cause, at any score and any required overlap."""
    return np.concatenate([_faults(marking, index) for index in range(len(marking.photos))])


def _faults(marking: Marking, index: int) -> np.ndarray:
    photo = marking.photos[index]
    labels, assignment = photo.labels, photo.assignments[marking.kind]
    diagnosis = diagnose(marking, photo, photo.within_limit)
    found, fixable = label_states(marking, photo, diagnosis)

    made = np.zeros(len(photo.found), FAULT)
    made["cause"], made["class_id"] = diagnosis.cause, photo.class_id
    made["label"], made["prediction"] = diagnosis.subject, np.arange(len(made))
    made["claimant"] = np.append(diagnosis.claimant, -1)[diagnosis.subject]
    made["score"] = photo.found.confidence
    made["overlaps"] = (assignment.outcome[0] == FALSE).sum(axis=0) * photo.within_limit
    pairs = assignment.pairs
    own = pairs.label == diagnosis.subject[pairs.prediction]
    made["iou"][pairs.prediction[own]] = pairs.iou[own]

    # A claimant also costs its label's class that object.
    claimed = np.flatnonzero(diagnosis.claimant >= 0)
    claims = made[diagnosis.claimant[claimed]]
    claims["class_id"], claims["overlaps"] = labels.class_id[claimed], fixable[:, claimed].sum(0)

    missed = np.zeros(len(labels), FAULT)
    missed["cause"], missed["class_id"], missed["area"] = MISSED, labels.class_id, labels.box_area
    missed["label"], missed["prediction"], missed["claimant"] = np.arange(len(labels)), -1, -1
    missed["overlaps"] = (~found & ~fixable & ~labels.crowd).sum(axis=0)

    faults = np.concatenate([made, claims, missed])
    faults["photo"] = index
    return faults[(faults["overlaps"] > 0) & np.isin(faults["class_id"], marking.scored)]


def typical(
    faults: np.ndarray, cause: int, lost: Mapping[int, float], most: int, threshold: float
) -> list[np.void]:
    """Up to `most` of a cause's faults. The classes share the places by the AP `lost` to it."""
    faults = faults[faults["cause"] == cause]
    by_class = {index: _once(faults[faults["class_id"] == index]) for index in lost}
    turns = [
        (lost[index] / turn, index)
        for index, own in by_class.items()
        for turn in range(1, min(len(own), most) + 1)
        if lost[index] > 0
    ]
    places = Counter(index for _, index in sorted(turns, reverse=True)[:most])
    chosen = [_choose(by_class[index], cause, n, threshold) for index, n in places.items()]
    return list(_once(np.concatenate([faults[:0], *chosen])))


def _once(faults: np.ndarray) -> np.ndarray:
    """A prediction can be at fault both for being false and for leaving its label unfound."""
    _, firsts = np.unique(faults[["photo", "label", "prediction"]], return_index=True)
    return faults[np.sort(firsts)]


def _choose(faults: np.ndarray, cause: int, count: int, threshold: float) -> np.ndarray:
    """`count` faults of one class."""
    if cause == MISSED:
        return _spread(faults[np.argsort(faults["area"], kind="stable")], count)
    # The higher a false prediction is scored, the more true ones it lowers the precision of.
    faults = faults[np.argsort(-faults["score"], kind="stable")]
    if cause != POOR_OUTLINE:
        return faults[:count]
    # Most of this loss is in outlines that are only a little loose, so the worst would mislead.
    reported = faults[: max(count, np.count_nonzero(faults["score"] >= threshold))]
    return _spread(reported[np.argsort(reported["iou"], kind="stable")], count)


def _spread(faults: np.ndarray, count: int) -> np.ndarray:
    """`count` different ones, in order, each from the middle of an equal share of the loss."""
    loss, turns = np.cumsum(faults["overlaps"]), np.arange(count)
    middles = np.searchsorted(loss, (turns + 0.5) / count * loss[-1])
    # Where two fall on one fault, the later moves on, but never past the end.
    return faults[np.maximum.accumulate(middles - turns).clip(0, len(faults) - count) + turns]
