"""The AP that a model falls short of 1, divided among the causes.

As in TIDE, a cause is fixed by an oracle. A false prediction is removed or, if it is an unfound
label's claimant, made true. A missed label is removed. What one fix gains depends on which came
before it, so a cause's share is its mean gain over every order (its Shapley value). The shares are
never negative, and they add up to exactly what is lost.
"""

from math import comb

import numpy as np
from numpy.typing import NDArray

from rcnn_deploy.evaluation.assignment import FALSE, IGNORED, OVERLAPS, TRUE
from rcnn_deploy.evaluation.average_precision import precision_curve
from rcnn_deploy.evaluation.errors.causes import CAUSES, CORRECT, MISSED, Diagnosis, diagnose
from rcnn_deploy.evaluation.marking import Marking, Photo

# An entry of a ranking is FALSE, TRUE, IGNORED or this.
_TRUE_ONCE_FIXED = IGNORED + 1


def lost_ap(marking: Marking) -> NDArray[np.float64]:
    """[scored class, overlap, cause]."""
    parts = zip(*(_entries(marking, photo) for photo in marking.photos), strict=True)
    class_id, confidence, cause, state = (np.concatenate(part, axis=-1) for part in parts)
    order = np.argsort(-confidence, kind="stable")
    lost = np.zeros((len(marking.scored), len(OVERLAPS), len(CAUSES)))
    for shares, index, objects in zip(lost, marking.scored, marking.objects(), strict=True):
        own = order[class_id[order] == index]
        for overlap, states in enumerate(state[:, own]):
            present = states != IGNORED
            shares[overlap] = _shares(states[present], cause[own][present], int(objects))
    return lost


def label_states(
    marking: Marking, photo: Photo, diagnosis: Diagnosis
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """[overlap, label]: whether it is found, and whether it would be with its claimant fixed."""
    assignment, claimed = photo.assignments[marking.kind], diagnosis.claimant >= 0
    labels = np.arange(len(claimed))
    found = np.array([np.isin(labels, row[photo.within_limit]) for row in assignment.partner])
    fixable = ~found & claimed
    fixable[:, claimed] &= assignment.outcome[0][:, diagnosis.claimant[claimed]] != TRUE
    return found, fixable


def _entries(marking: Marking, photo: Photo) -> tuple[np.ndarray, ...]:
    """Class, score, cause and state: each prediction, then each claimant in its label's class."""
    diagnosis = diagnose(marking, photo, photo.within_limit)
    as_made = np.where(photo.within_limit, photo.assignments[marking.kind].outcome[0], IGNORED)
    labels = np.flatnonzero(diagnosis.claimant >= 0)
    claimants = diagnosis.claimant[labels]
    _, fixable = label_states(marking, photo, diagnosis)
    as_fixed = np.where(fixable[:, labels], _TRUE_ONCE_FIXED, IGNORED)
    source = np.concatenate([np.arange(len(photo.found)), claimants])
    return (
        np.concatenate([photo.class_id, photo.labels.class_id[labels]]),
        photo.found.confidence[source],
        diagnosis.cause[source],
        np.hstack([as_made, as_fixed]).astype(np.int8),
    )


def _shares(state: np.ndarray, cause: np.ndarray, objects: int) -> NDArray[np.float64]:
    """[cause], for one class at one overlap. Entries come best first."""
    is_true = state != FALSE
    findable = int(is_true.sum())
    cause = np.where(state == TRUE, CORRECT, cause)
    at_fault = sorted(set(np.unique(cause).tolist()) - {CORRECT}) + [MISSED] * (findable < objects)

    def ap_with(fixes: int) -> float:
        """Bit i of `fixes` is whether `at_fault[i]` is fixed."""
        is_fixed = np.arange(CORRECT + 1) == CORRECT
        is_fixed[at_fault] = [fixes >> bit & 1 for bit in range(len(at_fault))]
        to_find = findable if is_fixed[MISSED] else objects
        ranked = is_true[is_true == is_fixed[cause]]
        return float(precision_curve(ranked, to_find).mean()) if to_find else 1.0

    ap = [ap_with(fixes) for fixes in range(1 << len(at_fault))]
    shares = np.zeros(len(CAUSES))
    for bit, index in enumerate(at_fault):
        for before in (fixes for fixes in range(len(ap)) if not fixes >> bit & 1):
            weight = 1 / (len(at_fault) * comb(len(at_fault) - 1, before.bit_count()))
            shares[index] += weight * (ap[before | 1 << bit] - ap[before])
    return shares
