"""A generated dataset of circles, rectangles and triangles, for the demo and for tests."""

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.images import save_image
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.labels.geometry import ellipse, polygon, rasterise, rectangle

CLASS_NAMES = ("circle", "rectangle", "triangle")
# The largest share of either of two shapes that they may have in common.
MAX_OVERLAP = 0.1
MIN_CONTRAST = 70


def write_shapes(folder: Path, count: int, seed: int, size: int = 128) -> None:
    """Write `count` square PNGs of 1 to 4 shapes, and COCO `annotations.json`, into `folder`."""
    rng = np.random.default_rng(seed)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id in range(1, count + 1):
        name = f"shapes_{image_id:05d}.png"
        image, objects = _scene(rng, size)
        save_image(folder / name, image)
        images.append({"id": image_id, "file_name": name, "height": size, "width": size})
        for class_id, mask in objects:
            runs = RleMask.from_mask(mask)
            x1, y1, x2, y2 = runs.box()
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": class_id + 1,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": int(mask.sum()),
                    "segmentation": runs.coco(),
                    "iscrowd": 0,
                }
            )
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(CLASS_NAMES)]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    write_json(folder / "annotations.json", document)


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
