"""The photos that systems are timed on, with the boxes of the people in them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from rcnn_deploy.core.images import load_image
from rcnn_deploy.data.loading import load_dataset

MOSAIC_HEIGHT, MOSAIC_WIDTH = 768, 1024
DOWN, ACROSS = 2, 3


@dataclass(frozen=True)
class Photo:
    pixels: np.ndarray  # RGB uint8 [H, W, 3]
    boxes: np.ndarray  # labelled objects, [N, (x1, y1, x2, y2)]


def labelled_photos(data: Path) -> list[Photo]:
    return [
        Photo(load_image(sample.path), np.reshape([i.box for i in sample.instances], (-1, 4)))
        for sample in load_dataset(data).samples
    ]


def mosaics(photos: list[Photo]) -> list[Photo]:
    """Each run of six photos, stretched over the tiles of one picture."""
    tiles = DOWN * ACROSS
    return [_mosaic(photos[i : i + tiles]) for i in range(0, len(photos) - tiles + 1, tiles)]


def cell(index: int) -> tuple[int, int, int, int]:
    """The top, left, bottom and right of a mosaic's photo."""
    row, column = divmod(index, ACROSS)
    top, bottom = (edge * MOSAIC_HEIGHT // DOWN for edge in (row, row + 1))
    left, right = (edge * MOSAIC_WIDTH // ACROSS for edge in (column, column + 1))
    return top, left, bottom, right


def _mosaic(photos: list[Photo]) -> Photo:
    pixels = np.zeros((MOSAIC_HEIGHT, MOSAIC_WIDTH, 3), np.uint8)
    boxes = []
    for index, photo in enumerate(photos):
        top, left, bottom, right = cell(index)
        source, size = Image.fromarray(photo.pixels), (right - left, bottom - top)
        pixels[top:bottom, left:right] = source.resize(size, Image.Resampling.BILINEAR)
        boxes.append(photo.boxes * np.tile(np.divide(size, source.size), 2) + [left, top] * 2)
    return Photo(pixels, np.concatenate(boxes))
