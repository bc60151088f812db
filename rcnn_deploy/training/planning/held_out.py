"""Which of the held-out photos, or which tiles of them, a validation takes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rcnn_deploy.core.masks import Patch, encode
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset, Instance, Sample
from rcnn_deploy.data.labels.geometry import Runs
from rcnn_deploy.training.batching.crops import crop_around
from rcnn_deploy.training.planning.scale import tile_side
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
    """With a time limit, any first few of them are a fair sample, and the first has an object."""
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
    first = next((i for i, part in enumerate(parts) if _objects(part.sample)), 0)
    return parts[first:] + parts[:first] if settings.time_limit else parts


def _objects(sample: Sample) -> list[Instance]:
    return [each for each in sample.instances if not each.crowd]


def _tiles(sample: Sample, side: int, count: int, random: np.random.Generator) -> list[Part]:
    """The first is around an object. The others lie anywhere, so that false finds count too."""
    size, objects = np.array([sample.width, sample.height]), _objects(sample)
    chosen = [objects[random.integers(len(objects))].box] if objects else []
    boxes = [*chosen, *[None] * count][:count]
    return [_part(sample, crop_around(size, side, box, random)) for box in boxes]


def _part(sample: Sample, window: np.ndarray) -> Part:
    """An object that the window cuts becomes a crowd: finding it is neither right nor wrong."""
    left, top, right, bottom = window.tolist()
    size, instances = (bottom - top, right - left), []
    for each in sample.instances:
        moved = np.subtract(each.box, [left, top] * 2)
        x1, y1, x2, y2 = box = moved.clip(0, size[::-1] * 2)
        if x1 >= x2 or y1 >= y2:
            continue
        runs = None
        if each.segmentation:
            pixels, (row, column) = each.mask_crop(sample.height, sample.width)
            shown = pixels[max(top - row, 0) : max(bottom - row, 0)]
            shown = shown[:, max(left - column, 0) : max(right - column, 0)]
            if not shown.any():
                continue
            patch = Patch(max(row - top, 0), max(column - left, 0), shown)
            runs = Runs(encode(patch, size)["counts"], *size)
        is_cut = bool((box != moved).any())
        instances.append(Instance(each.class_id, (x1, y1, x2, y2), each.crowd or is_cut, runs))
    part = replace(sample, height=size[0], width=size[1], instances=tuple(instances))
    return Part(part, (left, top, right, bottom))
