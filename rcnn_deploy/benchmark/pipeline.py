"""One timed pass from an image file to pasted masks."""

import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from rcnn_deploy.core.images import load_image
from rcnn_deploy.inference.predictor import Predictor


class Pass(NamedTuple):
    """Seconds for a whole batch, and the objects in one image of it."""

    decode: float
    graph: float
    paste: float
    detections: int
    replayed: bool = False

    @property
    def total(self) -> float:
        return self.decode + self.graph + self.paste


def run_pass(predictor: Predictor, path: Path, batch: int) -> Pass:
    """Predict a batch of copies of one image, each decoded and pasted.

    A batch holds one size, and copies give every batch size the same work for each image.
    """
    outcomes = predictor.session.replayer.outcomes if predictor.session.replayer else Counter()
    replays = outcomes["replayed"]
    start = time.perf_counter()
    images = [load_image(path) for _ in range(batch)]
    decoded = time.perf_counter()
    results = predictor.batch(images)
    inferred = time.perf_counter()
    while results:
        found = results.pop()
        _ = found.mask
    pasted = time.perf_counter()
    seconds = (decoded - start, inferred - decoded, pasted - inferred)
    return Pass(*seconds, len(found), outcomes["replayed"] > replays)
