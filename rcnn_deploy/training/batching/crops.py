"""Which part of a photo a step trains on."""

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.data.dataset import Dataset

# The other crops lie anywhere, so that the background is learnt too.
AROUND_AN_OBJECT = 0.85
MARGIN = 1.1


def class_weights(dataset: Dataset) -> np.ndarray:
    """How much likelier an object of each class is to get a crop: more for the rare ones."""
    class_ids = np.concatenate([sample.objects.class_id for sample in dataset.samples])
    return np.maximum(np.bincount(class_ids, minlength=len(dataset.class_names)), 1) ** -0.5


def choose_crop(
    size: np.ndarray,
    side: float,
    objects: Detections,
    weights: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """int [(x1, y1, x2, y2)] in a photo of `size` (width, height), all in its own pixels."""
    box = None
    if objects and random.random() < AROUND_AN_OBJECT:
        chances = weights[objects.class_id]
        box = objects.xyxy[random.choice(len(objects), p=chances / chances.sum())]
    return crop_around(size, side, box, random)


def crop_around(
    size: np.ndarray, side: float, box: np.ndarray | None, random: np.random.Generator
) -> np.ndarray:
    """It is `side` square, or larger where `box` is, which is thus always seen whole."""
    least, most = np.full(2, np.inf), np.zeros(2)
    if box is not None:
        least, most = np.floor(box[:2]), np.ceil(box[2:])
    sides = np.minimum(np.ceil(np.maximum(side, MARGIN * (most - least))), size)
    corner = random.integers(
        np.maximum(most - sides, 0), np.minimum(least, size - sides), endpoint=True
    )
    return np.concatenate([corner, corner + sides]).astype(int)
