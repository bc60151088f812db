"""How large a model sees each training photo and its objects."""

import math

import numpy as np

from rcnn_deploy.core.canvas import place, rescaled
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.inference.tiles.tiler import Tiler

# The objects of a tile are counted at this many places along its side.
TILE_STEPS = 4


def tile_side(spec: ModelSpec, sample: Sample) -> int:
    """In the photo's own pixels, or 0 if the predictor takes it whole."""
    return Tiler(spec).side(sample.height, sample.width)


def seen_size(spec: ModelSpec, sample: Sample) -> tuple[int, int]:
    """The whole photo's (height, width) at the scale at which the predictor would see it."""
    if not (side := tile_side(spec, sample)):
        return place(spec, sample.height, sample.width).resized
    return rescaled(sample.objects.image_size, place(spec, side, side).resized[0] / side)


def step_pixels(spec: ModelSpec, crop: int, sample: Sample) -> int:
    """The canvas pixels that one step sees of the photo: a crop, a tile, or all."""
    if not crop and (side := tile_side(spec, sample)):
        crop = place(spec, side, side).resized[0]
    area = math.prod(seen_size(spec, sample))
    return min(area, crop**2 or area)


def photo_scales(spec: ModelSpec, dataset: Dataset) -> np.ndarray:
    """Canvas pixels for each pixel of each photo."""
    return np.array([max(seen_size(spec, s)) / max(s.height, s.width) for s in dataset.samples])


def object_boxes(sample: Sample) -> np.ndarray:
    """[N, (x1, y1, x2, y2)] in the photo's pixels, without crowds."""
    return sample.objects.xyxy[~sample.objects.crowd]


def object_sides(spec: ModelSpec, dataset: Dataset) -> np.ndarray:
    """Every object's (width, height), in canvas pixels."""
    pairs = zip(map(object_boxes, dataset.samples), photo_scales(spec, dataset), strict=True)
    return np.concatenate([(boxes[:, 2:] - boxes[:, :2]) * scale for boxes, scale in pairs])


def object_sizes(spec: ModelSpec, dataset: Dataset) -> np.ndarray:
    """The side of a square with each object's box's area, in canvas pixels."""
    return np.sqrt(object_sides(spec, dataset).prod(1))


def object_counts(dataset: Dataset) -> np.ndarray:
    """int [photos], without crowds."""
    return np.array([s.objects.crowd.tolist().count(False) for s in dataset.samples])


def most_objects(spec: ModelSpec, dataset: Dataset) -> int:
    """In any one image that the model gets: a whole photo, or a tile wherever it lies."""
    most, counts = 0, object_counts(dataset)
    for index in np.argsort(-counts):
        if counts[index] <= most:
            break
        sample = dataset.samples[index]
        if not (side := tile_side(spec, sample)):
            return int(counts[index])
        boxes = object_boxes(sample)
        cells = ((boxes[:, :2] + boxes[:, 2:]) / 2 * TILE_STEPS // side).astype(int) + TILE_STEPS
        # Each object counts for every tile that holds it, known by the cell of its first corner.
        corners = cells[:, None] - np.indices([TILE_STEPS] * 2).reshape(2, -1).T
        keys = corners[..., 0] * (cells[:, 1].max() + 1) + corners[..., 1]
        most = max(most, int(np.unique(keys, return_counts=True)[1].max()))
    return most
