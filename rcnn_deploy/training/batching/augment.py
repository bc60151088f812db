"""One training example: an image and its objects, resized, flipped and recoloured together."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.images import load_image
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Instance, Sample
from rcnn_deploy.training.settings import TrainSettings

# Each object's mask is kept at this size over its own extent, however large the image is.
COMPACT_MASK = 64
# An object thinner than this after resizing, in pixels, can't be learnt.
LEAST_SIDE = 1.0


@dataclass
class Example:
    """Boxes are float32 [N, (x1, y1, x2, y2)], in pixels of `image`."""

    image: np.ndarray  # uint8 [height, width, 3]
    boxes: np.ndarray
    class_ids: np.ndarray  # int32 [N]
    masks: np.ndarray  # uint8 [N, COMPACT_MASK, COMPACT_MASK], 0 to 255
    mask_extents: np.ndarray  # The box that each compact mask covers.
    crowds: np.ndarray  # Regions that are neither object nor background.


def learnable(spec: ModelSpec, sample: Sample) -> list[Instance]:
    """The objects that are no crowd and don't vanish at the model's image size."""
    height, width = place(spec, sample.height, sample.width).resized
    return [
        instance
        for instance in sample.instances
        if not instance.crowd
        and (instance.box[2] - instance.box[0]) * width / sample.width >= LEAST_SIDE
        and (instance.box[3] - instance.box[1]) * height / sample.height >= LEAST_SIDE
    ]


def make_example(
    spec: ModelSpec, settings: TrainSettings, sample: Sample, random: np.random.Generator
) -> Example:
    jitter = random.uniform(min(settings.scale_jitter), max(settings.scale_jitter))
    height, width = (
        max(round(side * jitter), 1) for side in place(spec, sample.height, sample.width).resized
    )
    image = cv2.resize(load_image(sample.path), (width, height), interpolation=cv2.INTER_LINEAR)
    scale = np.array([width / sample.width, height / sample.height] * 2, np.float32)

    objects = learnable(spec, sample)
    masks = np.zeros((len(objects), COMPACT_MASK, COMPACT_MASK), np.uint8)
    extents = np.zeros((len(objects), 4), np.float32)
    for index, instance in enumerate(objects if spec.masks else ()):
        crop, (top, left) = instance.mask_crop(sample.height, sample.width)
        if crop.size:
            solid = crop.astype(np.uint8) * 255
            masks[index] = cv2.resize(solid, masks.shape[1:], interpolation=cv2.INTER_AREA)
            extents[index] = left, top, left + crop.shape[1], top + crop.shape[0]
    example = Example(
        _recolour(image, settings.colour_jitter, random),
        _boxes(objects) * scale,
        np.array([instance.class_id for instance in objects], np.int32),
        masks,
        extents * scale,
        _boxes([instance for instance in sample.instances if instance.crowd]) * scale,
    )
    flip = (None, *settings.flips)[random.integers(1 + len(settings.flips))]
    if flip in ("horizontal", "both"):
        _flip(example, axis=1)
    if flip in ("vertical", "both"):
        _flip(example, axis=0)
    return example


def _boxes(instances: list[Instance]) -> np.ndarray:
    return np.array([instance.box for instance in instances], np.float32).reshape(-1, 4)


def _flip(example: Example, axis: int) -> None:
    example.image = np.flip(example.image, axis)
    example.masks = np.flip(example.masks, axis + 1)
    near, far = 1 - axis, 3 - axis
    for boxes in (example.boxes, example.mask_extents, example.crowds):
        boxes[:, [near, far]] = example.image.shape[axis] - boxes[:, [far, near]]


def _recolour(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Brightness, contrast and saturation as one colour matrix. Hue stays: it may be the class."""
    brightness, contrast, saturation = random.uniform(1 - strength, 1 + strength, 3)
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    offset = np.full((3, 1), (1 - contrast) * np.mean(cv2.mean(image)[:3]))
    return cv2.transform(image, brightness * np.hstack([contrast * mixing, offset]))
