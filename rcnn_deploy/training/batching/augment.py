"""One training example: a photo and its objects, cropped, resized, flipped and recoloured."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest

import cv2
import numpy as np
from numpy.typing import ArrayLike

from rcnn_deploy.core.boxes import box_area
from rcnn_deploy.core.canvas import rescaled
from rcnn_deploy.core.images import MAX_IMAGE_PIXELS, Pixels
from rcnn_deploy.core.masks import InstanceMask
from rcnn_deploy.core.pictures.view import Rendering, View
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Sample, open_sample
from rcnn_deploy.training.batching.compact_masks import COMPACT_MASK, learnable_mask
from rcnn_deploy.training.batching.crops import choose_crop
from rcnn_deploy.training.batching.resizing import resize
from rcnn_deploy.training.planning.scale import seen_size, tile_side
from rcnn_deploy.training.settings import TrainSettings

# An object thinner than this after resizing, in pixels, can't be learnt.
LEAST_SIDE = 1.0
# What a crop leaves of an object is background if it is thinner than this.
LEAST_PART = 4

Load = Callable[[Sample], Pixels | View]


@dataclass
class Example:
    """Boxes are float32 [N, (x1, y1, x2, y2)], in pixels of `image`."""

    image: np.ndarray  # uint8 [height, width, 3]
    boxes: np.ndarray
    class_ids: np.ndarray  # int32 [N]
    masks: np.ndarray  # uint8 [N, COMPACT_MASK, COMPACT_MASK], 0 to 255
    mask_extents: np.ndarray  # The box that each compact mask covers.
    crowds: np.ndarray  # Regions that are neither object nor background.


def is_learnable(spec: ModelSpec, sample: Sample) -> np.ndarray:
    """bool [N]: which objects are no crowd and don't vanish at the model's image size."""
    objects = sample.objects
    sides = (objects.xyxy[:, 2:] - objects.xyxy[:, :2]) * seen_size(spec, sample)[::-1]
    is_visible = (sides / objects.image_size[::-1] >= LEAST_SIDE).all(axis=1)
    return is_visible & ~objects.crowd


def make_example(
    spec: ModelSpec,
    settings: TrainSettings,
    sample: Sample,
    random: np.random.Generator,
    class_weights: np.ndarray,
    load: Load | None = None,
) -> Example:
    jitter = random.uniform(min(settings.scale_jitter), max(settings.scale_jitter))
    photo = np.array([sample.width, sample.height])
    size = np.array(rescaled(seen_size(spec, sample)[::-1], jitter), float)
    objects, window = sample.objects[is_learnable(spec, sample)], np.array([0, 0, *photo])
    tile = tile_side(spec, sample) * size.max() / photo.max() / jitter
    coarseness = 1.0
    if side := settings.crop or tile:
        window = choose_crop(photo, side * photo.max() / size.max(), objects, class_weights, random)
        size *= (window[2:] - window[:2]) / photo
        # The predictor sees an object larger than a tile in a coarser pass, and so does training.
        shrinking = min(max(side, tile or np.inf) / size.max(), 1)
        size, coarseness = np.array(rescaled(size, shrinking)), 1 / shrinking
    source = load(sample) if load else open_sample(sample, Rendering.of(spec))
    x1, y1, x2, y2 = window.tolist()
    if isinstance(source, View) and (x2 - x1) * (y2 - y1) > MAX_IMAGE_PIXELS:
        image = source.resized((x1, y1, x2, y2), int(size[1]), int(size[0]))
    else:
        image = resize(spec, source[y1:y2, x1:x2], size, coarseness)
    scale = size / (window[2:] - window[:2])

    def placed(boxes: ArrayLike) -> np.ndarray:
        moved = np.array(boxes, np.float32).reshape(-1, 4) - np.float32(np.tile(window[:2], 2))
        return moved * np.float32(np.tile(scale, 2))

    own_masks = objects.instance_masks if spec.masks else None
    seen = [
        (class_id, *part)
        for class_id, box, mask in zip_longest(objects.class_id, objects.xyxy, own_masks or ())
        if (part := _part_within(window, box, mask, spec, LEAST_PART / scale))
    ]
    class_ids, boxes, masks, extents = zip(*seen, strict=True) if seen else [()] * 4
    crowds = _clipped(sample.objects.xyxy[sample.objects.crowd], window)
    example = Example(
        _recolour(image, settings.colour_jitter, random),
        placed(boxes),
        np.array(class_ids, np.int32),
        np.array(masks, np.uint8).reshape(-1, COMPACT_MASK, COMPACT_MASK),
        placed(extents),
        placed(crowds[box_area(crowds) > 0]),
    )
    flip = (None, *settings.flips)[random.integers(1 + len(settings.flips))]
    if flip in ("horizontal", "both"):
        _flip(example, axis=1)
    if flip in ("vertical", "both"):
        _flip(example, axis=0)
    return example


def _part_within(
    window: np.ndarray,
    whole: np.ndarray,
    mask: InstanceMask | None,
    spec: ModelSpec,
    least: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The box, compact mask and mask extent of what `window` shows, unless that is a sliver."""
    box = _clipped(whole, window)
    is_cut = (box != whole).any()
    if is_cut and (box[2:] - box[:2] < least).any():
        return None
    empty = np.zeros((COMPACT_MASK, COMPACT_MASK), np.uint8)
    if mask is None:
        return box, empty, box
    patch = mask.patch().within(np.s_[window[1] : window[3], window[0] : window[2]])
    solid = patch.pixels.astype(np.uint8) * 255
    if not solid.any():
        return None if is_cut else (box, empty, box)
    x, y, width, height = cv2.boundingRect(solid)
    solid = solid[y : y + height, x : x + width]
    extent = np.array([0, 0, width, height]) + [patch.left + x, patch.top + y] * 2
    return extent if is_cut else box, *learnable_mask(solid, extent, spec.mask_cells)


def _clipped(box: np.ndarray, window: np.ndarray) -> np.ndarray:
    return np.clip(box, np.tile(window[:2], 2), np.tile(window[2:], 2))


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
