"""Which part of a photo a step trains on."""

from collections.abc import Sequence

import numpy as np

from rcnn_deploy.data.dataset import Dataset, Instance
from rcnn_deploy.data.labels.geometry import Box

# The other crops lie anywhere, so that the background is learnt too.
AROUND_AN_OBJECT = 0.85
MARGIN = 1.1


def class_weights(dataset: Dataset) -> np.ndarray:
    """How much likelier an object of each class is to get a crop: more for the rare ones."""
    class_ids = [each.class_id for sample in dataset.samples for each in sample.instances]
    return np.maximum(np.bincount(class_ids, minlength=len(dataset.class_names)), 1) ** -0.5


def choose_crop(
    size: np.ndarray,
    side: float,
    objects: Sequence[Instance],
    weights: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """int [(x1, y1, x2, y2)] in a photo of `size` (width, height), all in its own pixels."""
    box = None
    if objects and random.random() < AROUND_AN_OBJECT:
        chances = weights[[each.class_id for each in objects]]
        box = objects[random.choice(len(objects), p=chances / chances.sum())].box
    return crop_around(size, side, box, random)


def crop_around(
    size: np.ndarray, side: float, box: Box | None, random: np.random.Generator
) -> np.ndarray:
    """It is `side` square, or larger where `box` is, which is thus always seen whole."""
    least, most = np.full(2, np.inf), np.zeros(2)
    if box:
        least, most = np.floor(box[:2]), np.ceil(box[2:])
    sides = np.minimum(np.ceil(np.maximum(side, MARGIN * (most - least))), size)
    corner = random.integers(
        np.maximum(most - sides, 0), np.minimum(least, size - sides), endpoint=True
    )
    return np.concatenate([corner, corner + sides]).astype(int)
