"""Places where the labels are more likely wrong than the model."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np

from rcnn_deploy.core.errors import listing
from rcnn_deploy.core.masks import mask_iou
from rcnn_deploy.data.dataset import Sample
from rcnn_deploy.data.labels.origins import Origin
from rcnn_deploy.evaluation.assignment import OVERLAPS, Shapes, overlapping
from rcnn_deploy.evaluation.errors.causes import (
    BACKGROUND,
    CORRECT,
    MISSED,
    POOR_OUTLINE,
    WRONG_CLASS,
    Verdicts,
)
from rcnn_deploy.evaluation.errors.class_names import best_predictions, look_alikes, seen_as
from rcnn_deploy.evaluation.marking import Marking
from rcnn_deploy.evaluation.wording import as_text, counted

# A model is sure at the median score of a class's correct predictions, or at this if it is lower.
SURE_SCORE = 0.9
# A missed label is doubted only if the model finds at least this share of its class.
TRUSTED_RECALL = 0.9
TWIN_IOU = 0.9

Doubt = Literal[
    "unlabelled",
    "wrong_class",
    "loose_outline",
    "nothing_there",
    "labelled_twice",
    "misspelt_class",
    "like_name",
    "other_name",
    "unlabelled_class",
]
_MAY_BE: dict[Doubt, str] = {
    "unlabelled": "missing",
    "wrong_class": "of the wrong class",
    "loose_outline": "misplaced",
    "nothing_there": "on nothing",
    "labelled_twice": "drawn twice",
    "misspelt_class": "misspelt",
    "like_name": "misspelt",
    "other_name": "under another name",
    "unlabelled_class": "missing",
}
# These doubts follow from the labels alone, whatever the model predicts.
_PLAIN_DOUBTS = ("misspelt_class", "labelled_twice")
_Found = tuple[Doubt, int | None, int | None]  # with its label and its prediction


@dataclass(frozen=True)
class Suspect:
    doubt: Doubt
    photo: str
    xyxy: tuple[float, ...]  # the label's box, or the prediction's if there is no label
    labelled_as: str | None
    predicted_as: str | None  # for "misspelt_class" and "like_name", the name that may be meant
    score: float | None
    # Positions: among the photos judged, the photo's labels, and its predictions, best first.
    photo_index: int
    label_index: int | None
    prediction_index: int | None
    label_file: str | None  # where the label is or, if it is missing, where the photo's others are
    label_id: int | str | None  # the file's own id for the label, if it has one
    label_place: str | None  # how to find it in that file, such as "id 17" or "line 3"


def find_suspects(
    marking: Marking, verdicts: Sequence[Verdicts], threshold: float
) -> list[Suspect]:
    """Those that rest on the labels alone come first, then the model's surest."""
    class_id = np.concatenate([v.photo.class_id[: len(v.predictions)] for v in verdicts])
    scores = np.concatenate([v.photo.found.confidence[: len(v.predictions)] for v in verdicts])
    is_correct = np.concatenate([v.predictions == CORRECT for v in verdicts])
    sure, trusted = np.full(len(marking.names), np.inf, np.float32), np.zeros(len(marking.names))
    for index, objects in zip(marking.scored, marking.objects(), strict=True):
        if len(correct := scores[is_correct & (class_id == index)]):
            sure[index] = min(np.median(correct), SURE_SCORE)
            trusted[index] = len(correct) >= TRUSTED_RECALL * objects

    # A class without labels has no correct predictions to take a median of.
    sure[np.setdiff1d(class_id, marking.scored)] = min((1 + threshold) / 2, SURE_SCORE)

    other_names = {k: v for k, v in seen_as(marking).items() if k in marking.unknown_classes}
    like_names = {k: v for k, v in look_alikes(marking).items() if k not in other_names}
    suspects = []
    for index, judged in enumerate(verdicts):
        photo = judged.photo
        doubts = chain(
            _name_doubts(marking, judged, other_names, like_names),
            _doubts(marking, judged, sure, trusted),
            _unlabelled_class_doubts(marking, judged, sure),
        )
        for doubt, label, prediction in doubts:
            labelled = None if label is None else photo.labels[label]
            found = None if prediction is None else photo.found[prediction]
            box = labelled.xyxy[0] if labelled else photo.found.xyxy[prediction]
            if window := photo.sample.window:  # The box is to be found in the whole file.
                box = box + window[:2] * 2
            labelled_as = marking.names[labelled.class_id[0]] if labelled else None
            predicted_as = marking.names[photo.class_id[prediction]] if found else None
            if doubt == "misspelt_class" and label is not None:
                labelled_as, predicted_as = photo.misspelt[label], labelled_as
            elif doubt == "like_name" and labelled_as:
                predicted_as = like_names[labelled_as]
            origin = _origin(photo.sample, label)
            suspects.append(
                Suspect(
                    doubt,
                    photo.path,
                    tuple(round(edge, 1) for edge in box.tolist()),
                    labelled_as,
                    predicted_as,
                    score=round(float(found.confidence[0]), 4) if found else None,
                    photo_index=index,
                    label_index=label,
                    prediction_index=prediction,
                    label_file=as_text(origin.file) if origin else None,
                    label_id=origin.id if origin else None,
                    label_place=origin.place if origin else None,
                )
            )
    return sorted(suspects, key=lambda s: (s.doubt not in _PLAIN_DOUBTS, -(s.score or 0)))


def _origin(sample: Sample, label: int | None) -> Origin | None:
    if label is not None and sample.origins:
        return sample.origins[label]
    return Origin(sample.label_file) if sample.label_file else None


def count_doubts(suspects: Sequence[Suspect]) -> str:
    """As in "3 labels to check: 2 may be missing, 1 misplaced." There must be one."""
    kinds = Counter(_MAY_BE[suspect.doubt] for suspect in suspects).most_common()
    parts = (f"{n:,} {'may be ' * (not i)}{kind}" for i, (kind, n) in enumerate(kinds))
    return f"{counted(len(suspects), 'label')} to check: {', '.join(parts)}."


def class_doubts(suspects: Sequence[Suspect]) -> Iterator[str]:
    """The doubts about whole classes, in a sentence for each kind."""

    def counts(doubt: Doubt) -> list[tuple[tuple[str | None, str | None], int]]:
        names = ((s.labelled_as, s.predicted_as) for s in suspects if s.doubt == doubt)
        return Counter(names).most_common()

    if misspelt := counts("misspelt_class"):
        pairs = (f"{old!r} as {new!r} ({counted(n, 'label')})" for (old, new), n in misspelt)
        yield f"Misspelt? These figures count {listing(pairs, 10)}. Correct the labels."
    openings: dict[Doubt, str] = {
        "like_name": "Misspelt? The model has no such class, but has a like one",
        "other_name": "Another name? The model sees most of these labels as one of its classes",
    }
    for doubt, opening in openings.items():
        if renamed := counts(doubt):
            pairs = (f"{old!r} may be {new!r}" for (old, new), _ in renamed)
            option = shlex.quote("{}={}".format(*renamed[0][0]))
            yield f"{opening}: {listing(pairs, 10)}. If so, pair them, as in --class-map {option}."
    if unlabelled := counts("unlabelled_class"):
        classes = (f"{name} ({counted(n, 'object')})" for (_, name), n in unlabelled)
        yield (
            f"Never labelled? The model is sure of {listing(classes, 10)}, and the data has no "
            "such label. These don't count as mistakes. Label them to have them scored."
        )


def _name_doubts(
    marking: Marking,
    judged: Verdicts,
    other_names: Mapping[str, str],
    like_names: Mapping[str, str],
) -> Iterator[_Found]:
    photo = judged.photo
    yield from (("misspelt_class", label, None) for label in photo.misspelt)
    for label, index in enumerate(photo.labels.class_id.tolist()):
        if marking.names[index] in like_names:
            yield "like_name", label, None
    for label, prediction in best_predictions(marking, photo).items():
        labelled_as = marking.names[photo.labels.class_id[label]]
        if other_names.get(labelled_as) == marking.names[photo.class_id[prediction]]:
            yield "other_name", label, prediction


def _unlabelled_class_doubts(
    marking: Marking, judged: Verdicts, sure: np.ndarray
) -> Iterator[_Found]:
    """Sure predictions of a class that has no label at all, where nothing else is labelled."""
    photo = judged.photo
    pairs = photo.assignments[marking.kind].pairs
    is_unlabelled = ~np.isin(photo.class_id, marking.scored)
    doubted = is_unlabelled & (photo.found.confidence >= sure[photo.class_id])
    doubted[pairs.prediction[pairs.iou >= OVERLAPS[0]]] = False
    for prediction in np.flatnonzero(doubted[: len(judged.predictions)]).tolist():
        yield "unlabelled_class", None, prediction


def _doubts(
    marking: Marking, judged: Verdicts, sure: np.ndarray, trusted: np.ndarray
) -> Iterator[_Found]:
    photo = judged.photo
    pairs, labels = photo.assignments[marking.kind].pairs, photo.labels
    is_sure = (photo.found.confidence >= sure[photo.class_id])[: len(judged.predictions)]
    in_crowds = set(pairs.prediction[labels.crowd[pairs.label] & (pairs.iou >= 0.5)].tolist())
    for prediction in np.flatnonzero(is_sure & (judged.predictions == BACKGROUND)).tolist():
        if prediction not in in_crowds:
            yield "unlabelled", None, prediction

    twins, touched = _twins(judged), set(pairs.label.tolist())
    for label, verdict in enumerate(judged.labels.tolist()):
        claimant = int(judged.claimant[label])
        if label in twins:
            if twins[label]:
                yield "labelled_twice", label, None
        elif verdict in (WRONG_CLASS, POOR_OUTLINE) and is_sure[claimant]:
            yield "wrong_class" if verdict == WRONG_CLASS else "loose_outline", label, claimant
        elif verdict == MISSED and trusted[labels.class_id[label]] and label not in touched:
            yield "nothing_there", label, None


def _twins(judged: Verdicts) -> dict[int, bool]:
    """The labels that cover the same pixels as another, and whether each is the later one."""
    labels = judged.photo.labels
    boxes, masks, crowd = Shapes.of_boxes(labels), labels.instance_masks, labels.crowd
    pairs = overlapping(boxes, boxes, np.zeros_like(crowd))
    alike = (pairs.iou >= TWIN_IOU) & (pairs.prediction < pairs.label)
    alike &= ~crowd[pairs.prediction] & ~crowd[pairs.label]
    twins: dict[int, bool] = {}
    for a, b in zip(pairs.prediction[alike].tolist(), pairs.label[alike].tolist(), strict=True):
        if not masks or mask_iou(masks[a], masks[b]) >= TWIN_IOU:
            twins.setdefault(a, False)
            twins[b] = True
    return twins
