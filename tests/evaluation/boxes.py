"""Detections and datasets made of rectangles, on a 100×100 image."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.data.dataset import Dataset, Instance
from rcnn_deploy.data.labels.geometry import rectangle
from tests.data.samples import sample_of

SIZE = (100, 100)
NAMES = ("cat", "dog")
LEFT, RIGHT = (0, 0, 40, 40), (60, 60, 100, 100)

_corner, _side = st.integers(0, 60), st.integers(1, 40)
boxes = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), _corner, _corner, _side, _side)
objects = st.lists(st.tuples(boxes, st.integers(0, 1), st.floats(0.0625, 1, width=32)), max_size=6)


def found(*rows, names=NAMES, masks=True, outlines=None):
    """Each row is (box, class id, score). A mask fills its box, or its one of `outlines`."""
    filled = outlines or [box for box, _, _ in rows]
    rle = (
        [Instance(0, box, False, (rectangle(box),)).rle(*SIZE) for box in filled] if masks else None
    )
    labels = Detections.from_labels([r[0] for r in rows], [r[1] for r in rows], names, SIZE, rle)
    return replace(labels, confidence=np.array([r[2] for r in rows], np.float32), scored=True)


def labelled(*images, names=NAMES, masks=True):
    """Each image is a list of (box, class id) or (box, class id, crowd)."""

    def instance(box, class_id, crowd=False):
        return Instance(class_id, box, crowd, (rectangle(box),) if masks else None)

    samples = (
        sample_of(Path(f"{index}.png"), *SIZE, tuple(instance(*row) for row in rows))
        for index, rows in enumerate(images)
    )
    return Dataset(tuple(samples), names, masks)


@st.composite
def scenes(draw):
    """A dataset and its detections, on a coarse grid so that overlaps and scores often tie."""
    corner, side = st.sampled_from([0, 4, 8, 40]), st.sampled_from([8, 24, 32, 36, 40, 60, 100])
    box = st.builds(
        lambda x, y, w, h: (x, y, min(x + w, 100), min(y + h, 100)), corner, corner, side, side
    )
    class_id, score = st.integers(0, 1), st.sampled_from([0.125, 0.25, 0.5, 0.75, 1.0])
    label = st.tuples(box, class_id, st.sampled_from([False, False, False, True]))
    images = draw(st.lists(st.lists(label, max_size=5), min_size=1, max_size=3))
    images[0].append((draw(box), 0, False))
    detections = []
    for rows in images:
        near = st.sampled_from([row[0] for row in rows]) | box if rows else box
        guesses = draw(st.lists(st.tuples(near, class_id, score, near), max_size=7))
        detections.append(found(*(g[:3] for g in guesses), outlines=[g[3] for g in guesses]))
    return labelled(*images), detections
