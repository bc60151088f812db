"""Very long, thin pictures, which the predictor resizes in place of the file.

Any file makes tables as long as a picture's sides, and replay keeps those of many sizes. A file of
graph version 0 also pads a picture while it resizes it, so each row of padding is as long as the
picture's own rows: 1,000,000 × 1 pixels take over a gigabyte.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from PIL import Image

from rcnn_deploy.core import contract
from rcnn_deploy.core.canvas import GRAPH_VERSION, place
from rcnn_deploy.core.images import Pixels
from rcnn_deploy.core.spec import PredictorSpec

# A file may work on this many times the pixels of the picture and its canvas together.
MOST_OVERHEAD = 4
# Past this length, no file gets a picture that it would shrink to a single line.
LONGEST_LINE = 100_000


def is_strip(spec: PredictorSpec, graph_version: int, height: int, width: int) -> bool:
    placement = place(spec, height, width)
    if max(height, width) > LONGEST_LINE and min(placement.resized) == 1:
        return True
    if graph_version >= GRAPH_VERSION:
        return False
    rows, columns = placement.canvas
    padded = columns * height if _is_antialiased(spec) else rows * width
    return padded > MOST_OVERHEAD * (height * width + rows * columns)


def shrunk(spec: PredictorSpec, image: Pixels) -> Pixels:
    """The picture as the file would resize it, to within a grey level."""
    rows, columns = place(spec, *image.shape[:2]).resized
    if _is_antialiased(spec):
        return np.asarray(Image.fromarray(image).resize((columns, rows), Image.Resampling.BILINEAR))
    import cv2

    pixels = cv2.resize(image.astype(np.float32), (columns, rows))
    return (pixels + (1e-4 if getattr(spec, "resize_rounding", "") == "down" else 0.5)).astype("u1")


def restored(
    spec: PredictorSpec, outputs: Mapping[str, np.ndarray], fed: Pixels, picture: Pixels
) -> dict[str, np.ndarray]:
    """The outputs for `fed`, with their boxes in the pixels of the `picture` that it was."""
    offset = getattr(spec, "corner_offset", 0)
    small, large = (np.array(image.shape[1::-1] * 2, np.float32) for image in (fed, picture))
    corner = np.array([0, 0, offset, offset], np.float32)
    boxes = (outputs[contract.BOXES] - corner) * ((large - offset) / np.maximum(small - offset, 1))
    return {**outputs, contract.BOXES: np.clip(boxes + corner, 0, large)}


def _is_antialiased(spec: PredictorSpec) -> bool:
    return getattr(spec, "resize_filter", "") == "antialiased"
