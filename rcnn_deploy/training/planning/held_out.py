"""Which of the held-out photos, or which tiles of them, a validation takes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rcnn_deploy.core.boxes import box_area
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.training.batching.crops import crop_around
from rcnn_deploy.training.planning.scale import object_boxes, tile_side
from rcnn_deploy.training.settings import TrainSettings


class Part(NamedTuple):
    """`sample` has the size and the objects of `window`, (x1, y1, x2, y2) in its photo."""

    sample: Sample
    window: tuple[int, ...]


def validated_part(val: Dataset, settings: TrainSettings) -> Dataset:
    if not 0 < settings.validation_photos < len(val):
        return val
    rest, part = val.split(settings.validation_photos / len(val), settings.seed)
    return part if part.has_objects else rest


def held_out_parts(val: Dataset, spec: ModelSpec, settings: TrainSettings) -> list[Part]:
    """A time limit may cut a validation short, so they are then shuffled, an object's first."""
    samples = validated_part(val, settings).samples
    random = np.random.default_rng([settings.seed, 4])
    if settings.time_limit:
        samples = tuple(samples[index] for index in random.permutation(len(samples)))
    parts = []
    for sample in samples:
        side = tile_side(spec, sample)
        if side and 0 < settings.validation_tiles * side**2 < sample.height * sample.width:
            parts += _tiles(sample, side, settings.validation_tiles, random)
        else:
            parts.append(Part(sample, (0, 0, sample.width, sample.height)))
    first = next((i for i, part in enumerate(parts) if part.sample.has_objects), 0)
    return parts[first:] + parts[:first] if settings.time_limit else parts


def _tiles(sample: Sample, side: int, count: int, random: np.random.Generator) -> list[Part]:
    """The first is around an object. The others lie anywhere, so that false finds count too."""
    size, whole = np.array([sample.width, sample.height]), object_boxes(sample)
    chosen = [whole[random.integers(len(whole))]] if len(whole) else []
    boxes = [*chosen, *[None] * count][:count]
    return [_part(sample, crop_around(size, side, box, random)) for box in boxes]


def _part(sample: Sample, window: np.ndarray) -> Part:
    """An object that the window cuts becomes a crowd: finding it is neither right nor wrong."""
    left, top, right, bottom = window.tolist()
    size = (bottom - top, right - left)
    moved = sample.objects.xyxy - [left, top] * 2
    boxes = moved.clip(0, size[::-1] * 2)
    crowd = sample.objects.crowd | (boxes != moved).any(axis=1)
    objects = replace(sample.objects, xyxy=boxes, crowd=crowd, image_size=size)[box_area(boxes) > 0]
    if objects.instance_masks:
        patches = [patch.cropped(left, top, right, bottom) for patch in objects.patches()]
        masks = tuple(RleMask.from_patch(patch, size) for patch in patches)
        is_shown = np.array([patch.pixels.any() for patch in patches])
        objects = replace(objects, instance_masks=masks)[is_shown]
    return Part(replace(sample, objects=objects), (left, top, right, bottom))
