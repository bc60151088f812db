"""Labels and predictions as the pictures draw them."""

from dataclasses import dataclass, replace

import numpy as np

from rcnn_deploy.core.boxes import Box
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.masks import InstanceMask
from rcnn_deploy.evaluation.errors.causes import CAUSES, CORRECT, Verdicts
from rcnn_deploy.evaluation.marking import Marking, Photo
from rcnn_deploy.evaluation.report.markup import short

_STYLES = (*(cause.key for cause in CAUSES), "plain", "unjudged")
_REMARKS = (*(cause.name for cause in CAUSES), "correct", "not judged")


@dataclass(frozen=True)
class Shape:
    box: Box
    mask: InstanceMask | None
    style: str  # classes of the style sheet
    name: str  # of its class
    score: float | None = None
    remark: str = ""
    stands_out: bool = True

    @property
    def caption(self) -> str:
        return self.titled(40)

    def titled(self, longest_name: int) -> str:
        return short(self.name, longest_name) + ("" if self.score is None else f" {self.score:.2f}")


def shape_of(marking: Marking, objects: Detections, index: int, style: str) -> Shape:
    """The classes of `objects` index `marking.names`."""
    masks = objects.instance_masks if marking.kind == "mask" else None
    return Shape(
        tuple(objects.xyxy[index].tolist()),
        masks[index] if masks else None,
        style,
        marking.names[objects.class_id[index]] + " (crowd)" * int(objects.crowd[index]),
        float(objects.confidence[index]) if objects.scored else None,
    )


def predictions_of(marking: Marking, photo: Photo) -> Detections:
    """Under the data's names for the classes."""
    return replace(photo.found, class_id=photo.class_id, class_names=marking.names)


def judged_shapes(marking: Marking, objects: Detections, verdicts: np.ndarray) -> list[Shape]:
    """The first of `objects`, as many as have a verdict."""
    return [
        replace(
            shape_of(marking, objects, index, _STYLES[verdict]),
            remark=_REMARKS[verdict],
            stands_out=verdict < CORRECT,
        )
        for index, verdict in enumerate(verdicts.tolist())
    ]


def judged_predictions(marking: Marking, judged: Verdicts) -> list[Shape]:
    return judged_shapes(marking, predictions_of(marking, judged.photo), judged.predictions)
