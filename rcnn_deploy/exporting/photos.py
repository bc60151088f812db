"""The images that a file is checked and calibrated on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from rcnn_deploy.core.contract import BatchShape
from rcnn_deploy.core.images import image_size
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.photo_search import find_photos
from rcnn_deploy.inference.tiles.tiler import Tiler

# Their headers are read at once, so that a bad file doesn't end an export minutes in.
PHOTOS_CHECKED_EARLY = 2000


def list_photos(source: Path) -> list[Path]:
    """`find_photos`, with an error at once for a file that is no picture."""
    photos = find_photos(source)
    for path in spread(photos, PHOTOS_CHECKED_EARLY):
        image_size(path)
    return photos


def spread(photos: Sequence[Path], count: int) -> list[Path]:
    """Up to `count` of them, evenly spaced."""
    count = min(count, len(photos))
    return [photos[index * len(photos) // count] for index in range(count)]


def as_batch(image: np.ndarray, fixed_shape: BatchShape | None) -> np.ndarray:
    """A batch of one or, for a fixed shape, as many as it takes, stretched to its size."""
    if fixed_shape is None:
        return image[None]
    count, height, width = fixed_shape
    return np.stack([cv2.resize(image, (width, height))] * count)


def photo_batches(
    spec: ModelSpec, photos: Sequence[Path], fixed_shape: BatchShape | None
) -> Iterator[np.ndarray]:
    return (as_batch(_as_seen(spec, path), fixed_shape) for path in photos)


def _as_seen(spec: ModelSpec, path: Path) -> np.ndarray:
    """The photo or, if the model runs it in tiles, the tile in its middle."""
    image = open_view(path, Rendering.of(spec))
    side = Tiler(spec).side(*image.shape[:2]) or max(image.shape)
    top, left = (max(whole - side, 0) // 2 for whole in image.shape[:2])
    return np.ascontiguousarray(image[top : top + side, left : left + side])


def parity_batches(
    spec: ModelSpec, photos: Sequence[Path], fixed_shape: BatchShape | None
) -> Iterator[np.ndarray]:
    """The photos, or without any, a generated landscape and portrait scene.

    Unless the shape is fixed, the first comes in a batch of two, with its mirror image.
    """
    side = spec.long_side or spec.short_side or 256
    random = np.random.default_rng(0)
    sizes = [(side * 5 // 8 + 1, side * 7 // 8), (side * 9 // 8, side * 6 // 8 + 3)]
    scenes = (_scene(size, random) for size in sizes)
    images = (_as_seen(spec, path) for path in photos) if photos else scenes
    for index, image in enumerate(images):
        batch = as_batch(image, fixed_shape)
        if index == 0 and fixed_shape is None:
            batch = np.concatenate([batch, batch])
        # Different images in one batch show up any mixing of their features.
        batch[1::2] = batch[1::2, :, ::-1]
        yield batch


def _scene(size: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """Ellipses on a smooth background, under noise, so that few scores tie."""
    height, width = max(size[0], 8), max(size[1], 8)
    image = cv2.resize(random.integers(0, 256, (4, 4, 3), np.uint8), (width, height))
    for _ in range(10):
        centre = (random.random(2) * (width, height)).tolist()
        axes = (random.uniform(0.08, 0.5, 2) * min(height, width)).tolist()
        colour = random.integers(0, 256, 3).tolist()
        cv2.ellipse(image, (centre, axes, random.uniform(0, 180)), colour, cv2.FILLED)
    return cv2.add(image, random.integers(0, 12, image.shape, np.uint8))
