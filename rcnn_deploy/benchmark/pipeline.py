"""One timed pass from an image file to pasted masks."""

from __future__ import annotations

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.images import load_image
from rcnn_deploy.inference.session import Session


class Pass(NamedTuple):
    """Seconds for a whole batch, and the objects in one image of it."""

    decode: float
    graph: float
    paste: float
    detections: int

    @property
    def total(self) -> float:
        return self.decode + self.graph + self.paste


def run_pass(session: Session, path: Path, batch: int) -> Pass:
    """Predict a batch of copies of one image, each decoded and pasted.

    A batch holds one size, and copies give every batch size the same work for each image.
    """
    start = time.perf_counter()
    images = np.stack([load_image(path) for _ in range(batch)])
    decoded = time.perf_counter()
    outputs = session.run_in_parts(images)
    inferred = time.perf_counter()
    for index in range(batch):
        found = Detections.from_outputs(outputs, index, session.info.spec, images[0].shape[:2])
        _ = found.mask
    pasted = time.perf_counter()
    return Pass(decoded - start, inferred - decoded, pasted - inferred, len(found))
