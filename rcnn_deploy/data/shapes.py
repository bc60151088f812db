"""A generated dataset of circles, rectangles and triangles, for the demo and for tests."""

import math
from pathlib import Path

import cv2
import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.images import save_image
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.dataset import Sample
from rcnn_deploy.data.formats.coco import writer as coco_writer
from rcnn_deploy.data.formats.target import Target
from rcnn_deploy.data.labels.geometry import ellipse, polygon, rasterise, rectangle

CLASS_NAMES = ("circle", "rectangle", "triangle")
# The largest share of either of two shapes that they may have in common.
MAX_OVERLAP = 0.1
MIN_CONTRAST = 70


def write_shapes(folder: Path, count: int, seed: int, size: int = 128) -> None:
    """Write `count` square PNGs of 1 to 4 shapes, and COCO `annotations.json`, into `folder`."""
    rng = np.random.default_rng(seed)
    with coco_writer.write(Target(folder, CLASS_NAMES, has_masks=True), "") as add:
        for number in range(1, count + 1):
            path = folder / f"shapes_{number:05d}.png"
            image, shapes = _scene(rng, size)
            save_image(path, image)
            masks = tuple(RleMask.from_mask(mask) for _, mask in shapes)
            boxes, ids = [mask.box() for mask in masks], [class_id for class_id, _ in shapes]
            objects = Detections.ground_truth(boxes, ids, CLASS_NAMES, (size, size), masks)
            add(Sample(path, objects), path.name)


def _scene(rng: np.random.Generator, size: int) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    """An RGB uint8 image, and each shape's class and visible mask."""
    colours = [rng.uniform(30, 225, 3)]
    blotches = cv2.resize(rng.normal(0, 8, (6, 6, 3)), (size, size), interpolation=cv2.INTER_CUBIC)
    image = colours[0] + blotches
    objects: list[tuple[int, np.ndarray]] = []
    for _ in range(rng.integers(1, 5)):
        class_id = int(rng.integers(len(CLASS_NAMES)))
        for _attempt in range(20):
            mask = _outline(rng, CLASS_NAMES[class_id], size)
            shares = [(mask & m).sum() / min(mask.sum(), m.sum()) for _, m in objects]
            if max(shares, default=0) <= MAX_OVERLAP:
                colours.append(_distinct_colour(rng, colours))
                image[mask] = colours[-1]
                objects = [(other, m & ~mask) for other, m in objects] + [(class_id, mask)]
                break
    image += rng.normal(0, 4, image.shape)
    return image.round().clip(0, 255).astype(np.uint8), objects


def _distinct_colour(rng: np.random.Generator, taken: list[np.ndarray]) -> np.ndarray:
    while True:
        colour = rng.uniform(0, 255, 3)
        if all(np.linalg.norm(colour - other) >= MIN_CONTRAST for other in taken):
            return colour


def _outline(rng: np.random.Generator, name: str, size: int) -> np.ndarray:
    """bool [size, size]: one whole shape, 20 to 64 pixels across at a size of 128."""
    radius = rng.uniform(12 if name == "triangle" else 10, 32) * size / 128
    x, y = rng.uniform(radius, size - radius, 2)
    if name == "circle":
        outline = ellipse(x, y, radius, radius)
    elif name == "rectangle":
        other = max(radius * rng.uniform(0.6, 1), 10 * size / 128)
        half_width, half_height = rng.permutation([radius, other])
        outline = rectangle((x - half_width, y - half_height, x + half_width, y + half_height))
    else:
        turns = rng.uniform(0, math.tau) + np.arange(3) * math.tau / 3 + rng.uniform(-0.2, 0.2, 3)
        outline = polygon((x + radius * math.cos(t), y + radius * math.sin(t)) for t in turns)
    return rasterise((outline,), size, size).mask()
