"""The cause of each mistake in one photo. The kinds are those of TIDE (Bolya et al., 2020)."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rcnn_deploy.evaluation.assignment import OVERLAPS, TRUE
from rcnn_deploy.evaluation.marking import Marking, Photo

MISSED, BACKGROUND, WRONG_CLASS, POOR_OUTLINE, DUPLICATE, CORRECT, UNJUDGED = range(7)


@dataclass(frozen=True)
class Cause:
    key: str
    meaning: str
    remedy: str

    @property
    def name(self) -> str:
        return self.key.replace("_", " ")


CAUSES = (
    Cause(
        "missed",
        "A labelled object has no prediction.",
        "For small objects, raise --image-size or use --tile. Else label more like them.",
    ),
    Cause(
        "background",
        "A prediction lies where nothing is labelled.",
        "Check for objects without a label, then add photos of what fools the model.",
    ),
    Cause(
        "wrong_class",
        "An object is found, but given another class.",
        "Check those classes' labels; merge them, or add examples of the rarer one.",
    ),
    Cause(
        "poor_outline",
        "An object is found, but loosely. Over an IoU of 0.5, that costs AP but is no mistake.",
        "Train longer, at a larger --image-size or --from coco. Check that labels are tight.",
    ),
    Cause(
        "duplicate",
        "An object is reported again, whole or in part.",
        "Export with a lower --set detection_nms, or train longer.",
    ),
)


# A cause that costs less AP than this, which prints as 0.0 points, is not worth showing.
LEAST_COST = 0.0005


@dataclass(frozen=True)
class Diagnosis:
    """It holds at every overlap: a prediction that is true at 0.5 can only fail by its outline."""

    cause: NDArray[np.intp]  # [prediction]: what is wrong with it, wherever it is false
    claimant: NDArray[np.intp]  # [label]: the prediction that takes it, or would once fixed, or -1
    subject: NDArray[np.int32]  # [prediction]: the label that it takes, or that explains it, or -1


def diagnose(marking: Marking, photo: Photo, considered: NDArray[np.bool_]) -> Diagnosis:
    """`considered` are the best predictions of each class; the others are as if not made."""
    assignment, labels = photo.assignments[marking.kind], photo.labels
    pairs, partner = assignment.pairs, assignment.partner[0]
    cause = np.where(partner >= 0, POOR_OUTLINE, BACKGROUND)
    claimant, subject = np.full(len(labels.crowd), -1), partner.copy()
    true = np.flatnonzero(considered & (assignment.outcome[0, 0] == TRUE))
    claimant[partner[true]] = true
    # For each label, the best prediction of its own class that lies on it.
    first = np.where(claimant >= 0, claimant, len(partner))

    same_class = photo.class_id[pairs.prediction] == labels.class_id[pairs.label]
    is_false = (considered & (partner < 0))[pairs.prediction]
    relevant = is_false & ~labels.crowd[pairs.label] & (same_class | (pairs.iou >= OVERLAPS[0]))
    order = np.lexsort((~same_class, -pairs.iou, pairs.prediction))
    for pair in order[relevant[order]]:
        prediction, label = pairs.prediction[pair], pairs.label[pair]
        if cause[prediction] != BACKGROUND:  # A label that it overlaps more explains it.
            continue
        if not same_class[pair]:
            cause[prediction] = WRONG_CLASS
        elif prediction < first[label]:
            cause[prediction], first[label] = POOR_OUTLINE, prediction
        elif pairs.nested[pair]:
            cause[prediction] = DUPLICATE
        else:  # Merely touching an object that is already found does not repeat it.
            continue
        subject[prediction] = label
        if claimant[label] < 0:
            claimant[label] = prediction
    claimant[~np.isin(labels.class_id, marking.scored)] = -1
    return Diagnosis(cause, claimant, subject)


@dataclass(frozen=True)
class Verdicts:
    """A photo at one score threshold and an IoU of 0.5. Each is a cause, CORRECT or UNJUDGED."""

    photo: Photo
    predictions: NDArray[np.intp]  # of those that reach the threshold, which come first
    labels: NDArray[np.intp]  # a label with a claimant shares its verdict
    claimant: NDArray[np.intp]
    subject: NDArray[np.int32]

    @property
    def mistakes(self) -> Counter[int]:
        """By cause. A label and the prediction that gets it wrong are one mistake."""
        wrong = self.predictions[self.predictions < CORRECT], self.labels[self.labels == MISSED]
        return Counter(np.concatenate(wrong).tolist())


def judge(marking: Marking, photo: Photo, threshold: float) -> Verdicts:
    reported = photo.found.confidence >= threshold
    diagnosis, assignment = diagnose(marking, photo, reported), photo.assignments[marking.kind]
    claimed = diagnosis.claimant >= 0
    claimants = diagnosis.claimant[claimed]
    predictions = diagnosis.cause.copy()
    predictions[assignment.partner[0] >= 0] = UNJUDGED  # Those that are not true lie in crowds.
    predictions[assignment.outcome[0, 0] == TRUE] = CORRECT
    # A class without labels can't be false, unless it is given to a labelled object.
    is_judged = np.isin(photo.class_id, marking.scored)
    is_judged[claimants] = True
    predictions[~is_judged] = UNJUDGED
    to_find = ~photo.labels.crowd & np.isin(photo.labels.class_id, marking.scored)
    labels = np.where(to_find, MISSED, UNJUDGED)
    labels[claimed] = predictions[claimants]
    return Verdicts(photo, predictions[reported], labels, diagnosis.claimant, diagnosis.subject)
