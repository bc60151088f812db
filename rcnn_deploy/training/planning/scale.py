"""How large a model sees each training photo and its objects."""

import numpy as np

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.inference.tiles.tiler import Tiler


def tile_side(spec: ModelSpec, sample: Sample) -> int:
    """In the photo's own pixels, or 0 if the predictor takes it whole."""
    return Tiler(spec).side(sample.height, sample.width)


def seen_size(spec: ModelSpec, sample: Sample) -> tuple[int, int]:
    """The whole photo's (height, width) at the scale at which the predictor would see it."""
    if not (side := tile_side(spec, sample)):
        return place(spec, sample.height, sample.width).resized
    scale = place(spec, side, side).resized[0] / side
    return max(round(sample.height * scale), 1), max(round(sample.width * scale), 1)


def photo_scales(spec: ModelSpec, dataset: Dataset) -> np.ndarray:
    """Canvas pixels for each pixel of each photo."""
    return np.array([max(seen_size(spec, s)) / max(s.height, s.width) for s in dataset.samples])


def object_boxes(sample: Sample) -> np.ndarray:
    """[N, (x1, y1, x2, y2)] in the photo's pixels, without crowds."""
    return np.array([each.box for each in sample.instances if not each.crowd]).reshape(-1, 4)


def object_sides(spec: ModelSpec, dataset: Dataset) -> np.ndarray:
    """Every object's (width, height), in canvas pixels."""
    pairs = zip(map(object_boxes, dataset.samples), photo_scales(spec, dataset), strict=True)
    return np.concatenate([(boxes[:, 2:] - boxes[:, :2]) * scale for boxes, scale in pairs])
