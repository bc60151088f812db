"""Places where the labels are more likely wrong than the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pycocotools import mask as coco_mask

from rcnn_deploy.evaluation.assignment import Shapes, overlapping
from rcnn_deploy.evaluation.errors.causes import (
    BACKGROUND,
    CORRECT,
    MISSED,
    POOR_OUTLINE,
    WRONG_CLASS,
    Verdicts,
)
from rcnn_deploy.evaluation.marking import Marking

# A model is sure at the median score of a class's correct predictions, or at this if it is lower.
SURE_SCORE = 0.9
# Only of a class that the model nearly always finds does it say much that it sees nothing.
TRUSTED_RECALL = 0.9
TWIN_IOU = 0.9

Doubt = Literal["unlabelled", "wrong_class", "loose_outline", "nothing_there", "labelled_twice"]


@dataclass(frozen=True)
class Suspect:
    doubt: Doubt
    photo: str
    xyxy: tuple[float, ...]  # the label's box, or the prediction's if there is no label
    labelled_as: str | None
    predicted_as: str | None
    score: float | None
    # Positions: among the photos judged, the photo's labels, and its predictions, best first.
    photo_index: int
    label_index: int | None
    prediction_index: int | None


def find_suspects(marking: Marking, verdicts: Sequence[Verdicts]) -> list[Suspect]:
    """Those that rest on the labels alone come first, then the model's surest."""
    class_id = np.concatenate([v.photo.class_id[: len(v.predictions)] for v in verdicts])
    scores = np.concatenate([v.photo.found.confidence[: len(v.predictions)] for v in verdicts])
    is_correct = np.concatenate([v.predictions == CORRECT for v in verdicts])
    sure, trusted = np.full(len(marking.names), np.inf, np.float32), np.zeros(len(marking.names))
    for index, objects in zip(marking.scored, marking.objects(), strict=True):
        if len(correct := scores[is_correct & (class_id == index)]):
            sure[index] = min(np.median(correct), SURE_SCORE)
            trusted[index] = len(correct) >= TRUSTED_RECALL * objects

    suspects = []
    for index, judged in enumerate(verdicts):
        photo = judged.photo
        for doubt, label, prediction in _doubts(marking, judged, sure, trusted):
            instance = None if label is None else photo.sample.instances[label]
            found = None if prediction is None else photo.found[prediction]
            box = instance.box if instance else photo.found.xyxy[prediction].tolist()
            suspects.append(
                Suspect(
                    doubt,
                    photo.path,
                    tuple(round(edge, 1) for edge in box),
                    labelled_as=marking.names[instance.class_id] if instance else None,
                    predicted_as=marking.names[photo.class_id[prediction]] if found else None,
                    score=round(float(found.confidence[0]), 4) if found else None,
                    photo_index=index,
                    label_index=label,
                    prediction_index=prediction,
                )
            )
    return sorted(suspects, key=lambda s: (s.doubt != "labelled_twice", -(s.score or 0)))


def _doubts(
    marking: Marking, judged: Verdicts, sure: np.ndarray, trusted: np.ndarray
) -> Iterator[tuple[Doubt, int | None, int | None]]:
    """Each doubt with its label and its prediction."""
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
    sample, crowd = judged.photo.sample, judged.photo.labels.crowd
    boxes = Shapes.of_boxes([instance.box for instance in sample.instances])
    pairs = overlapping(boxes, boxes, np.zeros_like(crowd))
    alike = (pairs.iou >= TWIN_IOU) & (pairs.prediction < pairs.label)
    alike &= ~crowd[pairs.prediction] & ~crowd[pairs.label]
    twins: dict[int, bool] = {}
    for pair in zip(pairs.prediction[alike].tolist(), pairs.label[alike].tolist(), strict=True):
        first, second = (sample.instances[i].rle(sample.height, sample.width) for i in pair)
        if not (first and second) or coco_mask.iou([first], [second], [0])[0][0] >= TWIN_IOU:
            twins.setdefault(pair[0], False)
            twins[pair[1]] = True
    return twins
