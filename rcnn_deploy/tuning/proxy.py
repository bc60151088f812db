"""Judging without labels: AP against the original's own objects, and the real loss behind that.

The original scores 100 on its own objects, and any change at all scores less, even a harmless one.
A fall is therefore measured against the original's *unsteadiness*: how far its own AP falls when
the photos are moved a little. A model that differs by much less than that is as good as it was.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.evaluation.average_precision import average_precision
from rcnn_deploy.training.teacher import as_labels

# A photo is moved by cutting this share of its size from its top and its left.
MARGIN = 1 / 11
# The real points of AP that are lost by a fall as large as the unsteadiness.
# It has been measured as about 1 on new photos, and as 4 or more on those that a model trained on.
LOSS_AT_UNSTEADINESS = 3.0
# Outside this range, the measure says more about the few photos than about the model.
LEAST_UNSTEADINESS, MOST_UNSTEADINESS = 10.0, 60.0


def self_labelled(photos: Dataset, found: Sequence[Detections], threshold: float) -> Dataset:
    """The photos, with a model's objects in place of any labels."""
    samples = tuple(
        replace(photo, objects=as_labels(objects, threshold).encoded(), origins=())
        for photo, objects in zip(photos.samples, found, strict=True)
    )
    return Dataset(samples, found[0].class_names, found[0].instance_masks is not None)


def measure_unsteadiness(
    photos: Dataset, predict: Callable[[Sample], Detections]
) -> dict[str, float]:
    """In points, for "box" and any "mask". `photos` are labelled by the model that `predict`s."""
    samples = tuple(
        each.cut(round(MARGIN * each.width), round(MARGIN * each.height), each.width, each.height)
        for each in photos.samples
    )
    moved = replace(photos, samples=samples)
    if not moved.has_objects:
        return dict.fromkeys(("box", "mask"), LEAST_UNSTEADINESS)
    scores = average_precision(moved, map(predict, samples))
    falls = {"box": scores.box_ap, "mask": scores.mask_ap}
    return {
        kind: min(max(100 * (1 - ap), LEAST_UNSTEADINESS), MOST_UNSTEADINESS)
        for kind, ap in falls.items()
        if ap is not None
    }


def estimated_loss(fall: float, unsteadiness: float) -> float:
    """New errors are independent of the original's own, so it is their squares that add up."""
    return LOSS_AT_UNSTEADINESS * (max(fall, 0) / unsteadiness) ** 2


def allowed_fall(loss: float, unsteadiness: float) -> float:
    """The inverse of `estimated_loss`."""
    return unsteadiness * (loss / LOSS_AT_UNSTEADINESS) ** 0.5
